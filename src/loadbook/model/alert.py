"""What the control database knows that alert rules ask about, and what they make of it."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

NO_RUN = 0


@dataclass(frozen=True)
class JobEnd:
    status: str  # succeeded, failed, unknown, cancelled or blocked
    why: str = ""
    serial: int | None = None  # of its last attempt in the run
    interrupted: bool = False  # its process went in mid-attempt
    link: str | None = None


@dataclass(frozen=True)
class RunEnd:
    """A run that no process is at work on."""

    run: int
    batch: str
    business_date: str
    status: str
    catalog_version: int
    jobs: Mapping[str, JobEnd]
    died: str | None = None  # how, if its process went without ending the run


class Mark(NamedTuple):
    """Something that a rule has already told, or remembers."""

    run: int  # NO_RUN for what outlasts runs
    job: str  # empty for the run as a whole
    kind: str
    detail: str = ""


@dataclass(frozen=True)
class Finding:
    job: str
    outcome: str
    reason: str = ""
    owner: str | None = None
    remote_link: str | None = None
    is_new: bool = False  # in a message that is not the run's first


@dataclass(frozen=True)
class Message:
    subject: str
    outcome: str  # the gravest
    lines: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    commands: Mapping[str, str] = field(default_factory=dict)  # by what each is for
    about: Mapping[str, object] = field(default_factory=dict)  # for programs that read it
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in every try

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        findings = tuple(Finding(**one) for one in stored["findings"])
        return cls(**stored | {"lines": tuple(stored["lines"]), "findings": findings})


@dataclass(frozen=True)
class Delivery:
    """How one try went. With no `error`, everyone has the message."""

    error: str | None = None
    accepted: tuple[str, ...] = ()  # mail addresses that have it now
    carrier_down: bool = False  # so no other message would get through either
    final: bool = False  # some have it, and the server will never take it for the rest
