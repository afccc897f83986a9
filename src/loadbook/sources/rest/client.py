"""Get one JSON document from an API: within the budget, signed in, and again after a mishap."""

import json
import logging
import random
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import httpx

from loadbook.errors import Interrupted, LoadbookError, PassingError, Unreachable
from loadbook.model.access import Access
from loadbook.model.attempt import Supervisor
from loadbook.model.budget import Limits
from loadbook.model.cancel import Cancel
from loadbook.model.counts import Traffic
from loadbook.network.retry import LONGEST_RETRY_AFTER, LONGEST_WAIT, backoff, may_pass
from loadbook.network.wire import Answer, Dropped, Unconnected, Wire
from loadbook.sources.json.values import loads
from loadbook.sources.rest import urls
from loadbook.sources.rest.auth import Credentials, Signer, TokenRefused
from loadbook.spec.apis import OAuth2, parse_rate
from loadbook.spec.connections import RestConnection

DEFAULT_AT_ONCE = 4
RETRIES = 5  # of one request, after a server's error or a dropped connection
THROTTLED_RETRIES = 9  # enough waiting for a window of a minute to pass

_REDIRECTS = 5
_RENEWALS = 2
_REFUSED_PATHS = 3  # some APIs answer 401, not 403, for one path that the account may not read
_QUOTED_LENGTH = 300
_FIXES = {
    400: "Check the endpoint's `params`, `since` and `paging` against the API's manual.",
    401: "Check the connection's `auth`, and the values of its secrets.",
    403: "Check the connection's `auth`, and that the account may read this.",
    404: "Check the endpoint's `path` and the connection's `base_url`.",
}

Result = TypeVar("Result")


class Refusal(LoadbookError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Errand:
    """Who asks, and what messages may say about it."""

    label: str  # never the whole address: a query may hold secrets or masked values
    cancel: Cancel
    supervisor: Supervisor
    quotes_bodies: bool = True


class Client:
    """One per connection and process. Any thread may use it."""

    def __init__(self, connection: RestConnection, access: Access, headers: Mapping[str, str]):
        assert access.budgets is not None
        self.base = urls.parsed(connection.base_url)
        requests, period = parse_rate(connection.rate_limit) if connection.rate_limit else (None, 0)
        self.limits = Limits(
            name=f"{access.name} at {self.base.netloc.decode()}",
            at_once=connection.max_parallel or DEFAULT_AT_ONCE,
            longest_request=connection.request_timeout.total_seconds(),
            requests=requests,
            period=period,
        )
        self._name = access.name
        self._auth = connection.auth
        self._was_let_in = False
        self._refused_paths: set[str] = set()
        self._budgets = access.budgets
        self._signer = Signer(connection.auth, access.secrets, self._alone)
        own = {name: self._signer.header(v) for name, v in connection.headers.items()}
        self._headers = {name.lower(): value for name, value in {**headers, **own}.items()}
        self._wire = Wire(self.base, self.limits.longest_request)
        self._token_wire = self._wire
        if isinstance(self._auth, OAuth2):  # whom a wire trusts, and its proxy, go by its address
            issuer = urls.parsed(self._auth.token_url)
            if not urls.same_origin(issuer, self.base):
                self._token_wire = Wire(issuer, self.limits.longest_request)
        logging.getLogger("httpx").addFilter(self._redact_log)

    def document(self, url: httpx.URL, errand: Errand) -> tuple[Any, Answer]:
        return self.get(url, errand, lambda answer: (self._parsed(answer, errand), answer))

    def get(
        self, url: httpx.URL, errand: Errand, read: Callable[[Answer], Result], accept: str = ""
    ) -> Result:
        """`read` raises Dropped where a good status came with a damaged body."""

        def once() -> Result:
            answer = self._arrive(url, errand, {"accept": accept} if accept else {})
            if not 200 <= answer.status < 300:
                raise _Status(answer)
            self._was_let_in = True
            return read(answer)

        try:
            return self._persist(once, errand)
        except TokenRefused as refusal:
            raise LoadbookError(
                f"Connection {self._name!r} got no token: `token_url` answered "
                f"{self._said(refusal.answer, errand)}. {_FIXES[401]}"
            ).blaming(self._name) from None
        except Refusal as refusal:
            if refusal.status == 401 and not self._was_let_in:
                self._refused_paths.add(url.path)
                if len(self._refused_paths) >= _REFUSED_PATHS:
                    refusal.blaming(self._name)
            raise

    def close(self) -> None:
        logging.getLogger("httpx").removeFilter(self._redact_log)
        self._wire.close()
        self._token_wire.close()

    def _alone(self, cancel: Cancel) -> AbstractContextManager[float]:
        """One name for all connections, whose refresh tokens may share a file."""
        return self._budgets.turn(Limits("refresh tokens", 1, self.limits.longest_request), cancel)

    def _persist(self, once: Callable[[], Result], errand: Errand) -> Result:
        mishaps = throttles = 0
        while True:
            unreached = False
            try:
                return once()
            except Dropped as error:
                unreached = isinstance(error, Unconnected)
                what, answer = self._signer.redact(str(error)), None
            except _Status as error:
                what, answer = self._said(error.answer, errand), error.answer
                if not may_pass(answer.status):
                    fix = _FIXES.get(answer.status, _FIXES[400])
                    raise Refusal(f"{self._where(errand)}: {what}. {fix}", answer.status) from None
            throttled = answer is not None and answer.status == 429
            throttles, mishaps = throttles + throttled, mishaps + (not throttled)
            asked = answer.retry_after if answer else None
            if asked and asked > LONGEST_RETRY_AFTER:
                raise LoadbookError(
                    f"{self._where(errand)}: {what}, and asks for a wait of {asked:,.0f}s. Nothing "
                    "was committed. Run again after that, and lower `rate_limit`."
                )
            if throttles > THROTTLED_RETRIES or mishaps > RETRIES:
                fix = "Lower the connection's `rate_limit`" if throttled else "Check the API"
                failure = (Unreachable if unreached else PassingError)(
                    f"{self._where(errand)} failed {throttles + mishaps} times, the last with "
                    f"{what}. Nothing was committed. {fix}, and run again."
                )
                raise failure.blaming(self._name) if unreached else failure
            errand.supervisor.traffic(Traffic(retries=1))
            if not throttled:
                errand.cancel.sleep(max(asked or 0, backoff(mishaps) * random.uniform(0.75, 1)))
            elif answer and answer.url.host != self.base.host:  # a token's server has no budget
                errand.cancel.sleep(asked or backoff(throttles))
            elif not asked and throttles > 1:  # `_exchange` has made the first, short pause
                self._budgets.pause(self.limits, backoff(throttles))

    def _arrive(self, url: httpx.URL, errand: Errand, headers: Mapping[str, str]) -> Answer:
        redirects = renewals = 0
        while True:
            answer, credentials = self._signed(url, errand, headers)
            if answer.status == 401 and self._signer.renews and renewals < _RENEWALS:
                renewals += 1
                self._signer.refused(credentials)
                errand.supervisor.traffic(Traffic(retries=1))
            elif answer.status in (301, 302, 303, 307, 308) and "location" in answer.headers:
                if (redirects := redirects + 1) > _REDIRECTS:
                    raise LoadbookError(
                        f"{self._where(errand)} redirects in circles. {_FIXES[404]}"
                    )
                url = urls.followed(url, answer.headers["location"], "redirect")
            else:
                return replace(answer, url=url)

    def _signed(
        self, url: httpx.URL, errand: Errand, headers: Mapping[str, str]
    ) -> tuple[Answer, Credentials]:
        waited_out = 0
        while True:
            credentials = self._signer.credentials(
                lambda *request: self._post_for_token(errand, *request),
                errand.cancel,
                lambda message: errand.supervisor.note("warning", message),
            )
            with self._budgets.turn(self.limits, errand.cancel) as waited:
                errand.supervisor.traffic(Traffic(seconds_throttled=waited))
                if credentials.stale and (waited_out := waited_out + 1) <= _RENEWALS:
                    continue  # the token ended during the wait
                own = {name.lower(): value for name, value in credentials.headers.items()}
                address = urls.with_params(url, credentials.params)
                return self._exchange(
                    address, self._headers | own | {**headers}, errand
                ), credentials

    def _post_for_token(
        self, errand: Errand, headers: Mapping[str, str], form: Mapping[str, str]
    ) -> Answer:
        assert isinstance(self._auth, OAuth2)
        url = urls.parsed(self._auth.token_url)
        errand = replace(errand, label="the request for a token")

        def once() -> Answer:
            turn: AbstractContextManager[float] = nullcontext(0.0)
            if url.host == self.base.host:
                turn = self._budgets.turn(self.limits, errand.cancel)
            with turn as waited:
                errand.supervisor.traffic(Traffic(seconds_throttled=waited))
                answer = self._exchange(url, headers, errand, form)
            if may_pass(answer.status):
                raise _Status(answer)
            return answer

        return self._persist(once, errand)

    def _exchange(
        self,
        url: httpx.URL,
        headers: Mapping[str, str],
        errand: Errand,
        form: Mapping[str, str] | None = None,
    ) -> Answer:
        errand.supervisor.traffic(Traffic(requests=1))
        try:
            wire = self._token_wire if form else self._wire
            answer = wire.exchange(url, headers, errand.cancel, form)
        except Interrupted:
            raise
        except LoadbookError as error:
            raise LoadbookError(f"{self._where(errand)}: {error}") from None
        if answer.status == 429 and url.host == self.base.host:
            # While this turn is still held, so that nobody takes it only to be refused too.
            asked = answer.retry_after or backoff(1)
            self._budgets.pause(
                self.limits, asked if asked <= LONGEST_RETRY_AFTER else LONGEST_WAIT
            )
        return answer

    def _parsed(self, answer: Answer, errand: Errand) -> Any:
        if answer.status == 204:
            return None
        text = _text(answer)
        if text is None:
            raise LoadbookError(
                f"{self._where(errand)}: the answer is not text in its stated encoding, or in "
                f"UTF-8. {_FIXES[404]}"
            )
        try:
            return loads(text)
        except json.JSONDecodeError as error:
            if text.lstrip()[:1] in ("{", "[", ""):
                raise Dropped(f"JSON that is cut short or damaged at {error.pos:,}") from None
        kind = answer.headers.get("content-type", "of no stated type").partition(";")[0]
        raise LoadbookError(
            f"{self._where(errand)}: the answer is {kind}, not JSON, as a sign-in page would be. "
            "Check the endpoint's `path`, and the connection's `base_url` and `auth`."
        )

    def _where(self, errand: Errand) -> str:
        return f"On connection {self._name!r}, {errand.label}"

    def _said(self, answer: Answer, errand: Errand) -> str:
        status = f"{answer.status} {httpx.codes.get_reason_phrase(answer.status)}".strip()
        if not errand.quotes_bodies:
            return status
        text = answer.body[:100_000].decode(errors="replace")
        with suppress(ValueError, RecursionError):  # undoes escapes that would hide a secret
            text = json.dumps(json.loads(text), ensure_ascii=False)
        text = re.sub(r"<[^<>]*>", " ", self._signer.redact(text))
        text = "".join(filter(str.isprintable, " ".join(text.split())[:_QUOTED_LENGTH]))
        return f"{status} ({text})" if text else status

    def _redact_log(self, record: logging.LogRecord) -> bool:
        """httpx logs each address, and a key may be in its query."""
        record.msg, record.args = self._signer.redact(record.getMessage()), ()
        return True


class _Status(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def _text(answer: Answer) -> str | None:
    """UTF-8 first: servers state a legacy charset by default far more often than they mean it."""
    for encoding in (json.detect_encoding(answer.body), answer.charset):
        with suppress(UnicodeError, LookupError):
            if encoding:
                return answer.body.decode(encoding)
    return None
