"""Ask a secret store's server, a few times if it is busy or silent."""

import time
from collections.abc import Mapping
from datetime import timedelta

import httpx

from loadbook.errors import LoadbookError, PassingError
from loadbook.identity.tokens import Tokens
from loadbook.model.cancel import Cancel
from loadbook.network.retry import backoff, may_pass
from loadbook.network.wire import Answer, Dropped, Wire

TRIES = 3
_LONGEST_PAUSE = 5.0  # a job that needs the secret has retries of its own
_NOT_REPLICATED_YET = 412


class Endpoint:
    def __init__(self, service: str, url: str, timeout: timedelta) -> None:
        self.where = f"{service} at {url}"
        self._url = url.rstrip("/")
        self._wire = Wire(httpx.URL(url), timeout.total_seconds())

    def ask(self, path: str, headers: Mapping[str, str], content: bytes | None = None) -> Answer:
        """Any answer that asking again would not change. Otherwise raises PassingError."""
        for tries in range(1, TRIES + 1):
            pause = backoff(tries)
            try:
                url = httpx.URL(f"{self._url}/{path}")
                answer = self._wire.exchange(url, headers, Cancel(), content=content)
            except Dropped as error:
                cause = f"does not answer: {error}"
            else:
                if not may_pass(answer.status) and answer.status != _NOT_REPLICATED_YET:
                    return answer
                cause = f"answered {_said(answer)}"
                pause = min(answer.retry_after or pause, _LONGEST_PAUSE)
            if tries < TRIES:
                time.sleep(pause)
        raise PassingError(
            f"{self.where} {cause}. Check the server, and `secrets:` in loadbook.yaml."
        )

    def ask_as(self, tokens: Tokens, path: str) -> Answer:
        token = tokens.token()
        answer = self.ask(path, {"Authorization": f"Bearer {token}"})
        if answer.status == 401 and tokens.refused(token):
            answer = self.ask(path, {"Authorization": f"Bearer {tokens.token()}"})
        return answer

    def refusal(self, answer: Answer, fix: str, tokens: Tokens | None = None) -> LoadbookError:
        said = _said(answer, tokens)
        return LoadbookError(f"{self.where} answered {said}. {fix}")


def _said(answer: Answer, tokens: Tokens | None = None) -> str:
    """The status, and the complaint in any of the stores' forms. A success may hold a value."""
    if answer.status < 300:
        return "with something that is not a secret"
    body = answer.document
    found = body.get("error") or body.get("errors") or body.get("warnings") or body
    if isinstance(found, dict):
        found = found.get("message") or ""
    text = " ".join(map(str, found)) if isinstance(found, list) else str(found)
    text = " ".join((tokens.redact(text) if tokens else text).split())
    text = "".join(filter(str.isprintable, text))[:1000].rstrip(".")
    return f"{answer.status} ({text})" if text else str(answer.status)
