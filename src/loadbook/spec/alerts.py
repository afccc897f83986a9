"""Alert rules, and the connections that carry their messages."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from loadbook.errors import suggest
from loadbook.spec.base_connection import Connection, Unused
from loadbook.spec.sizes import Size
from loadbook.spec.values import (
    SCALARS,
    Name,
    Names,
    Secret,
    Spec,
    Text,
    TimeLimit,
    as_list,
    lower_case,
)

Outcome = Literal[
    "failed", "unknown", "cancelled", "blocked", "late", "gap", "recovered", "succeeded"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)  # the gravest first

_ALSO_CALLED = {
    "sla": "late",
    "sla_missed": "late",
    "missed_sla": "late",
    "recovery": "recovered",
    "success": "succeeded",
    "failure": "failed",
    "canceled": "cancelled",
}
_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_ADDRESS = re.compile(rf"{_WORD}(?:\.{_WORD})*@[\w-]+(?:\.[\w-]+)*")
_NAMED = re.compile(r"([^<>\x00-\x1f\x7f-\x9f\u2028\u2029]*)<([^<>]*)>")
_MAX_ADDRESS = 320


def name_and_address(text: str) -> tuple[str, str]:
    """The two parts of `Data team <ops@example.com>`. The name may be empty."""
    named = _NAMED.fullmatch(text)
    return (named[1].strip().strip('"'), named[2]) if named else ("", text)


def _one_address(text: str) -> str:
    name, address = name_and_address(text)
    if len(text) > _MAX_ADDRESS or "@" in name or not _ADDRESS.fullmatch(address):
        raise ValueError(
            f"{text[:_MAX_ADDRESS]!r} is not one mail address. Write ops@example.com, or for "
            "several: [ops@example.com, ann@example.com]."
        )
    return text


def _outcomes(given: object) -> object:
    words = as_list(given)
    if not isinstance(words, list | tuple):
        return words
    if not words:
        raise ValueError(f"It is empty, so nothing would be told. Choose: {', '.join(OUTCOMES)}.")
    words = [_ALSO_CALLED.get(w.lower(), w.lower()) if isinstance(w, str) else w for w in words]
    return [one for word in words for one in (OUTCOMES if word == "all" else [word])]


_Address = Annotated[str, AfterValidator(_one_address)]
_Addresses = Annotated[tuple[_Address, ...], BeforeValidator(as_list), WithJsonSchema(SCALARS)]


class Alert(Spec):
    name: Name
    via: Text = Field(description="The connection that carries it: smtp, slack, teams or webhook.")
    to: _Addresses = Field(default=(), description="Mail addresses.")
    cc: _Addresses = Field(default=(), description="Mail addresses that get a copy.")
    bcc: _Addresses = Field(default=(), description="Mail addresses that the others do not see.")
    outcomes: Annotated[
        tuple[Outcome, ...], BeforeValidator(_outcomes), WithJsonSchema(SCALARS)
    ] = Field(default=("failed",), description=f"Any of {', '.join(OUTCOMES)}; or all.")
    select: Names = Field(default=(), description="Only these jobs: name, raw_*, tag:ap, owner:bo.")
    exclude: Names = Field(default=(), description="Jobs to leave out, written as in `select`.")
    max_log_held: Size | None = Field(
        default=None, description="Tell when a source holds more change log than this: 10GB."
    )
    max_log_lag: TimeLimit | None = Field(
        default=None, description="Tell when a load is this far behind its change log: 6h."
    )
    enabled: bool = Field(default=True, description="If false, the rule tells nothing.")
    description: str | None = Field(default=None, description="Opens each of its messages.")

    @property
    def watches_logs(self) -> bool:
        return self.enabled and bool(self.max_log_held or self.max_log_lag)

    @model_validator(mode="before")
    @classmethod
    def _owners_are_selected(cls, given: object) -> object:
        if isinstance(given, dict) and given.keys() & {"owner", "owners"}:
            raise ValueError('To choose jobs by owner, write `select: ["owner:NAME"]`.')
        return given


class AlertConnection(Connection):
    timezone: Unused = None
    max_parallel: Unused = None
    request_timeout: TimeLimit = Field(
        default=timedelta(seconds=15), description="How long sending one message may take."
    )


class SmtpConnection(AlertConnection):
    type: Literal["smtp"] = "smtp"
    host: Text = Field(default="localhost", description="The mail server's name or address.")
    port: int | None = Field(
        default=None, ge=1, le=65535, description="Default: 25; with starttls 587, with ssl 465."
    )
    sender: _Address = Field(description="The address that alerts come from.")
    user: str | Secret | None = Field(default=None, description="Who signs in, if anyone must.")
    password: Secret | None = Field(default=None, description="{secret: NAME}, never the value.")
    tls: Annotated[Literal["starttls", "ssl", "none"], BeforeValidator(lower_case)] | None = Field(
        default=None, description="Default: ssl on port 465, starttls with a password, else none."
    )
    ca_file: Text | None = Field(default=None, description="A private authority's certificate.")

    @property
    def encryption(self) -> str:
        if self.tls:
            return self.tls
        if self.port == 465:
            return "ssl"
        return "starttls" if self.password or self.ca_file or self.port == 587 else "none"

    @model_validator(mode="after")
    def _signs_in_safely(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("`user` and `password` go together. Give both, or neither.")
        if self.password and self.tls == "none":
            raise ValueError(
                "`tls: none` would send the password unencrypted. Use starttls or ssl."
            )
        if self.ca_file and self.tls == "none":
            raise ValueError("With `tls: none` no certificate is checked. Remove `ca_file`.")
        return self


class HookConnection(AlertConnection):
    """Whoever has the URL can post to it, so all of it is a secret."""

    url: Secret = Field(description="The webhook's URL, as {secret: NAME}.")


class SlackConnection(HookConnection):
    type: Literal["slack"] = "slack"


class TeamsConnection(HookConnection):
    type: Literal["teams"] = "teams"


class WebhookConnection(HookConnection):
    type: Literal["webhook"] = "webhook"


ALERT_TYPES: dict[str, type[Connection]] = {
    "smtp": SmtpConnection,
    "slack": SlackConnection,
    "teams": TeamsConnection,
    "webhook": WebhookConnection,
}


def problems_of(
    alert: Alert, connections: Mapping[str, Connection | None]
) -> Iterator[tuple[str, str]]:
    """Each faulty field, with a message. A connection that is None could not be read."""
    if alert.via not in connections:
        carriers = [name for name, one in connections.items() if isinstance(one, AlertConnection)]
        hint = (
            suggest(alert.via, carriers)
            if carriers
            else "Add it under `connections`, as {type: smtp, host: HOST, sender: ADDRESS}."
        )
        yield "via", f"There is no connection {alert.via!r}. {hint}"
        return
    if (connection := connections[alert.via]) is None:
        return
    via = f"{alert.via!r} is a {connection.type} connection"
    given = [field for field in ("to", "cc", "bcc") if getattr(alert, field)]
    if not isinstance(connection, AlertConnection):
        yield "via", f"{via} and cannot carry alerts. Name one of type {', '.join(ALERT_TYPES)}."
    elif alert.enabled and not connection.enabled:
        yield "via", f"The connection {alert.via!r} is disabled. Enable it, or disable this rule."
    elif isinstance(connection, SmtpConnection) and not given:
        yield "to", "This rule has no recipient. Add `to: [ops@example.com]`."
    elif isinstance(connection, HookConnection) and given:
        yield given[0], f"{via}, whose URL decides who reads it. Remove `{given[0]}`."
