"""One job's requests to a service: signed in, within the budget, on connections that all share."""

import hashlib
import json
import random
import re
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import unquote

import httpx

from loadbook.errors import LoadbookError, PassingError
from loadbook.identity.tokens import Tokens
from loadbook.model.access import Access, Secrets
from loadbook.model.attempt import Supervisor
from loadbook.model.budget import Limits
from loadbook.model.cancel import Cancel, holding
from loadbook.model.counts import Traffic
from loadbook.network.retry import LONGEST_RETRY_AFTER, backoff, may_pass
from loadbook.network.wire import Answer, Dropped, Unconnected, Wire
from loadbook.spec.apis import parse_rate
from loadbook.spec.remotes import RemoteConnection

RETRIES = 5
MOST_PAGES = 1000
_THROTTLED_RETRIES = 9
_RENEWALS = 2
_AT_ONCE = 16
_QUOTED_LENGTH = 2000
# Databricks tells of some passing faults with a 400, and its own client asks again after them.
_NOT_READY = re.compile("worker ?environment|ClusterNotReady|token bucket limit", re.IGNORECASE)
_FIXES = {
    401: "Check the connection's `auth`, and the values of its secrets.",
    403: "Give the connection's identity the right to read, run and cancel it.",
    404: "Check the connection's fields.",
}

Value = TypeVar("Value")
Document = dict[str, Any]


class Mishap(PassingError):
    def __init__(self, message: str, *, arrived: bool, wait: float | None = None) -> None:
        super().__init__(message)
        self.may_have_arrived = arrived
        self.wait = min(wait or 0, LONGEST_RETRY_AFTER)


class Refused(LoadbookError):
    """The service understood the request and did nothing."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        # Databricks answers 400 for a job or a run that is not there.
        self.missing = status == 404 or (status == 400 and "does not exist" in message)


@dataclass
class Commons:
    """What the jobs of one connection share within a process."""

    wire: Wire
    clock_ahead: timedelta = timedelta(0)  # the service's, of ours
    watchers: set[object] = field(default_factory=set)
    kept: dict[Hashable, tuple[float, Any]] = field(default_factory=dict)  # with its time
    locks: dict[Hashable, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )


_lock = threading.Lock()
_commons = weakref.WeakKeyDictionary[Secrets, dict[Hashable, Commons]]()


def commons_of(connection: RemoteConnection, access: Access, base: str) -> Commons:
    """They last as long as the project's secrets do, and so no longer than the project is open."""
    with _lock:
        of_project = _commons.setdefault(access.secrets, {})
        if (key := (access.name, connection)) not in of_project:
            wire = Wire(httpx.URL(base), connection.request_timeout.total_seconds())
            of_project[key] = Commons(wire)
            weakref.finalize(access.secrets, wire.close)
        return of_project[key]


@dataclass(frozen=True)
class Client:
    """Every request goes to `base`. No address that an answer names is ever asked."""

    connection: RemoteConnection
    access: Access
    base: str
    query: Mapping[str, str]  # sent with every request
    tokens: Tokens
    commons: Commons
    supervisor: Supervisor
    cancel: Cancel

    @property
    def service(self) -> str:
        return f"{self.connection.title} (connection {self.access.name!r})"

    @property
    def patience(self) -> float:
        return self.connection.patience.total_seconds()

    def heeding(self, cancel: Cancel) -> Self:
        return replace(self, cancel=cancel)

    def service_time(self, ours: datetime | None = None) -> datetime:
        return (ours or datetime.now(UTC)) + self.commons.clock_ahead

    def ask(
        self, path: str, body: Mapping[str, object] | None = None, /, **query: object
    ) -> Document:
        """A GET, or with a body a POST that does no harm when repeated."""
        for failures in range(1, RETRIES + 1):
            try:
                return self._document(self.once(path, body, query))
            except Mishap as mishap:
                self.recover(mishap, failures)
        return self._document(self.once(path, body, query))

    def pages(
        self, path: str, body: Mapping[str, object] | None = None, /, **query: object
    ) -> Iterator[Document]:
        """Azure's token goes back in the body of a POST. For a GET, the query of its link is used:
        Fabric's token is already URL-encoded."""
        for _ in range(MOST_PAGES):
            yield (page := self.ask(path, body, **query))
            if token := page.get("next_page_token"):
                query["page_token"] = token
            elif body is None and (link := page.get("nextLink") or page.get("continuationUri")):
                query |= httpx.URL(query=str(link).partition("?")[2].encode()).params
            elif not (token := page.get("continuationToken")):
                return
            elif body is None:
                query["continuationToken"] = unquote(str(token))
            else:
                body = {**body, "continuationToken": token}
        raise LoadbookError(f"{self.service} gave a list of more than {MOST_PAGES:,} pages.")

    def recover(self, mishap: Mishap, failures: int) -> None:
        self.supervisor.traffic(Traffic(retries=1))
        self.cancel.sleep(max(mishap.wait, backoff(failures) * random.uniform(0.75, 1)))

    def once(
        self,
        path: str,
        body: Mapping[str, object] | None,
        query: Mapping[str, object],
        sending: Callable[[], None] | None = None,
    ) -> Answer:
        """Sent again only after a 401 or a 429, which did nothing. `sending` is called at the last
        moment before each try; such a request is seen through even after a stop."""
        url = httpx.URL(self.base + path, params={**self.query, **_as_params(query)})
        content = None if body is None else json.dumps(body, default=str).encode()
        throttles = renewals = 0
        while True:
            answer, token = self._exchange(url, content, sending, throttles)
            if 200 <= answer.status < 300:
                return answer
            if answer.status == 429 and throttles < _THROTTLED_RETRIES:
                throttles += 1
            elif answer.status == 401 and renewals < _RENEWALS and self.tokens.refused(token):
                renewals += 1
            else:
                raise self._failure(answer)
            self.supervisor.traffic(Traffic(retries=1))

    def remembered(self, key: Hashable, seconds: float, fetch: Callable[[], Value]) -> Value:
        """One job fetches it, and the others use that for so long."""
        with _lock:
            lock = self.commons.locks[key]
        with holding(lock, self.cancel):
            kept = self.commons.kept.get(key)
            if kept is None or time.monotonic() >= kept[0] + seconds:
                value = fetch()
                kept = self.commons.kept[key] = (time.monotonic(), value)
            found: Value = kept[1]
            return found

    @contextmanager
    def alone(self, name: str, seconds: float) -> Iterator[None]:
        """Keep out every job of any process that gives the same name, for at most so long."""
        with self._turn(Limits(f"alone {_short(name)}", at_once=1, longest_request=seconds)):
            yield

    def quoted(self, text: object) -> str:
        """The service's words on one line. Secrets go first, so that no cut leaves half of one."""
        words = self.access.secrets.redact(self.tokens.redact(str(text or ""))).split()
        return "".join(filter(str.isprintable, " ".join(words)[:_QUOTED_LENGTH]))

    def _turn(self, limits: Limits) -> AbstractContextManager[float]:
        budgets = self.access.budgets
        return budgets.turn(limits, self.cancel) if budgets else nullcontext(0.0)

    def _exchange(
        self,
        url: httpx.URL,
        content: bytes | None,
        sending: Callable[[], None] | None,
        throttles: int,
    ) -> tuple[Answer, str]:
        timeout = self.connection.request_timeout.total_seconds()
        # Named by the address, so that connections which differ only in identity share it.
        name = f"{self.connection.type} {_short(self.base.lower())}"
        limits = Limits(name, _AT_ONCE, timeout, *parse_rate(self.connection.rate_limit))
        with self._turn(limits) as waited:
            token = self._token()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            self.supervisor.traffic(Traffic(requests=1, seconds_throttled=waited))
            if sending:
                sending()
            try:
                cancel = Cancel() if sending else self.cancel
                answer = self.commons.wire.exchange(url, headers, cancel, content=content)
            except Dropped as error:
                said = f"{self.service} gave no answer: {self.quoted(error)}."
                raise Mishap(said, arrived=not isinstance(error, Unconnected)) from None
            if answer.status < 300:  # an error may be a proxy's, with its own clock
                self.commons.clock_ahead = answer.date - datetime.now(UTC)
            wait = min(answer.retry_after or backoff(throttles + 1), LONGEST_RETRY_AFTER)
            if answer.status == 429 and self.access.budgets:
                self.access.budgets.pause(limits, wait)
            elif answer.status == 429:
                self.cancel.sleep(wait)
        return answer, token

    def _token(self) -> str:
        try:
            return self.tokens.token(self.cancel)
        except PassingError as error:
            raise Mishap(str(error), arrived=False) from None

    def _document(self, answer: Answer) -> Document:
        with suppress(ValueError, RecursionError):
            found = json.loads(answer.body.strip() or "{}") or {}
            if isinstance(found, dict | list):  # Fabric's manual shows activities as a bare list
                return found if isinstance(found, dict) else {"value": found}
        said = f"{self.service} answered with something other than JSON, as a proxy might."
        raise Mishap(said, arrived=True)

    def _failure(self, answer: Answer) -> LoadbookError:
        body = answer.document
        body = body["error"] if isinstance(body.get("error"), dict) else body
        code = self.quoted(body.get("code") or body.get("errorCode") or body.get("error_code"))
        detail = ": ".join(filter(None, [code, self.quoted(body.get("message")).rstrip(".")]))
        reason = detail or httpx.codes.get_reason_phrase(answer.status)
        said = f"{self.service} answered {answer.status} ({reason})."
        if answer.status == 429:
            return Mishap(f"{said} Lower `rate_limit`.", arrived=False, wait=answer.retry_after)
        if may_pass(answer.status) or _NOT_READY.search(detail):
            return Mishap(said, arrived=True, wait=answer.retry_after)
        fix = _FIXES.get(answer.status, "")
        if answer.status < 400:
            fix = "A redirect is not followed, since the token stays here. Correct the address."
        return Refused(f"{said} {fix}".strip(), answer.status, code)


def _short(name: str) -> str:
    """An address can be longer than a budget's name may be."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _as_params(query: Mapping[str, object]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in query.items()
    }
