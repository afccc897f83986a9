"""Ask for a bearer token, keep it for every thread, and renew it before it ends."""

import math
import threading
import time
from collections.abc import Hashable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from loadbook.errors import LoadbookError, PassingError, Unreachable
from loadbook.model.cancel import Cancel, holding
from loadbook.network.retry import LONGEST_WAIT, backoff, may_pass
from loadbook.network.wire import Answer, Dropped, Unconnected, Wire
from loadbook.spec.text import read_text

_EARLY_SECONDS = 60  # a token is renewed this long before it ends, or a quarter of its life
_TRIES = 4
_TIMEOUT = 30.0
_FAILURE_KEPT = 2.0  # seconds; so that a thousand waiting jobs do not each try a wrong secret


def good_until(granted: Mapping[str, Any], asked: float) -> float:
    """When to renew an OAuth2 grant, on the monotonic clock by which it was `asked` for."""
    life = math.inf
    with suppress(KeyError, TypeError, ValueError):
        life = float(granted["expires_in"] or life)
    # A managed identity hands out a token that it has kept, whose `expires_in` counts from when it
    # was issued. App Service tells only `expires_on`.
    with suppress(KeyError, TypeError, ValueError):
        if (left := float(granted["expires_on"]) - time.time()) > 0:  # or our clock is wrong
            life = min(life, left)
    return asked + life - min(_EARLY_SECONDS, life / 4)


@dataclass(frozen=True, repr=False)
class TokenRequest:
    issuer: str  # these two are for messages
    fix: str
    url: str
    form: Mapping[str, str] | None = None  # none: a GET
    headers: Mapping[str, str] = field(default_factory=dict)
    hidden: tuple[str, ...] = ()  # what the issuer's complaint must not repeat
    passing: tuple[int, ...] = ()  # more statuses after which to ask again
    assertion: Path | None = None  # a file that proves who asks, and is renewed from outside


class Tokens:
    """One identity's token for one service. Any thread may use it."""

    def __init__(self, source: TokenRequest | str) -> None:
        """`source` is how to ask for a token, or a fixed one."""
        self._request = source if isinstance(source, TokenRequest) else None
        self._token = source if isinstance(source, str) else None
        self._good_until = math.inf
        self._hidden = [source] if isinstance(source, str) else list(source.hidden)
        self._lock = threading.Lock()
        self._failure: tuple[float, LoadbookError] | None = None

    def token(self, cancel: Cancel | None = None) -> str:
        """Raises PassingError if the issuer is down, and LoadbookError if it refuses."""
        cancel = cancel or Cancel()
        with holding(self._lock, cancel):
            if self._token is None or time.monotonic() >= self._good_until:
                return self._renew(cancel)
            return self._token

    def refused(self, token: str) -> bool:
        """A service answered 401. True if another token can be had. Of the threads that were
        refused the same token, only the first causes a new one."""
        if self._request and self._token == token:
            self._good_until = -math.inf
        return self._request is not None

    def redact(self, text: str) -> str:
        for hidden in filter(None, list(self._hidden)):
            text = text.replace(hidden, "***")
        return text

    def _renew(self, cancel: Cancel) -> str:
        assert self._request is not None
        asked = time.monotonic()
        if self._failure and asked < self._failure[0]:
            raise type(self._failure[1])(str(self._failure[1]))
        try:
            granted = self._ask(self._request, cancel)
        except LoadbookError as error:
            if not cancel.fired:
                self._failure = (time.monotonic() + _FAILURE_KEPT, error)
            raise
        token: str = granted["access_token"]
        self._hidden.append(token)
        self._token, self._good_until = token, good_until(granted, asked)
        return token

    def _ask(self, request: TokenRequest, cancel: Cancel) -> dict[str, Any]:
        url = httpx.URL(request.url)
        where = f"{request.issuer} at {url.netloc.decode()}"
        form = request.form
        if request.assertion:
            self._hidden.append(proof := read_text(request.assertion).strip())
            form = {**(form or {}), "client_assertion": proof}
        with closing(Wire(url, _TIMEOUT)) as wire:
            for tries in range(1, _TRIES + 1):
                wait = backoff(tries)
                try:
                    answer = wire.exchange(url, request.headers, cancel, form)
                except Dropped as error:
                    kind = Unreachable if isinstance(error, Unconnected) else PassingError
                    failure = kind(f"{where} gave no token: {error}. Check the network.")
                else:
                    token = answer.document.get("access_token")
                    if answer.status == 200 and token and isinstance(token, str):
                        return answer.document
                    said = f"{where} gave no token: {self._complaint(answer)}."
                    if not (may_pass(answer.status) or answer.status in request.passing):
                        raise LoadbookError(f"{said} {request.fix}")
                    failure = PassingError(f"{said} Try again later.")
                    wait = min(answer.retry_after or wait, LONGEST_WAIT)
                if tries < _TRIES:
                    cancel.sleep(wait)
        raise failure

    def _complaint(self, answer: Answer) -> str:
        said = answer.document.get("error_description") or answer.document.get("error") or ""
        line = self.redact(str(said)).strip().partition("\n")[0].partition(" Trace ID")[0]
        line = "".join(filter(str.isprintable, line))[:300].rstrip(". ")
        return f"{answer.status} ({line})" if line else f"it answered {answer.status}"


_shared: dict[Hashable, Tokens] = {}


def shared(request: TokenRequest) -> Tokens:
    """The same request always gets the same Tokens, so a changed secret gets new ones."""
    key = (request.url, *(request.form or {}).items(), *request.headers.items())
    return _shared.get(key) or _shared.setdefault(key, Tokens(request))
