"""Sign requests, and keep an OAuth2 token fresh for all of a connection's threads."""

import base64
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, quote_plus

from loadbook.errors import LoadbookError
from loadbook.identity.tokens import good_until
from loadbook.model.access import Secrets
from loadbook.model.cancel import Cancel, holding
from loadbook.network.wire import Answer
from loadbook.sources.rest.urls import Params
from loadbook.spec.apis import ApiKeyAuth, Auth, BasicAuth, BearerAuth, OAuth2
from loadbook.spec.values import Secret

Post = Callable[[Mapping[str, str], Mapping[str, str]], Answer]  # headers, form
# Keeps other processes out, since a refresh token may be good for one use.
Alone = Callable[[Cancel], AbstractContextManager[object]]


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: Mapping[str, str] = field(default_factory=dict)
    params: Params = field(default_factory=list)
    good_until: float = math.inf

    @property
    def stale(self) -> bool:
        return time.monotonic() >= self.good_until


class TokenRefused(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Signer:
    def __init__(self, auth: Auth | None, secrets: Secrets, alone: Alone) -> None:
        self._auth = auth
        self._secrets = secrets
        self._alone = alone
        self._lock = threading.Lock()
        self._current: Credentials | None = None
        self._refresh_token: str | None = None  # a newer one, that the store could not take
        self._derived: list[str] = []  # secrets that the store has never seen

    @property
    def renews(self) -> bool:
        return isinstance(self._auth, OAuth2)

    def credentials(self, post: Post, cancel: Cancel, warn: Callable[[str], None]) -> Credentials:
        with holding(self._lock, cancel):
            if self._current is None or self._current.stale:
                if isinstance(auth := self._auth, OAuth2):
                    with self._alone(cancel) if auth.refresh_token else nullcontext():
                        self._current = self._token(auth, post, warn)
                else:
                    self._current = self._fixed(auth)
            return self._current

    def refused(self, credentials: Credentials) -> None:
        """Only the first of the threads that were refused the same token causes a new one."""
        if self._current is credentials:
            self._current = None

    def header(self, value: str | Secret) -> str:
        """A server may quote the token of `Bearer TOKEN` by itself."""
        text = self._secrets.reveal(value).strip()
        if isinstance(value, Secret) and " " in text:
            self._derived.append(text.partition(" ")[2])
        return text

    def redact(self, text: str) -> str:
        for secret in list(self._derived):
            for spelling in (secret, quote(secret, safe=""), secret.replace("/", "\\/")):
                text = text.replace(spelling, "***")
        return self._secrets.redact(text)

    def _fixed(self, auth: BasicAuth | BearerAuth | ApiKeyAuth | None) -> Credentials:
        reveal = self._secrets.reveal
        if isinstance(auth, BasicAuth):
            return Credentials(self._basic(reveal(auth.user), reveal(auth.password or "")))
        if isinstance(auth, BearerAuth):
            return Credentials({"Authorization": f"Bearer {reveal(auth.token).strip()}"})
        if auth is None:
            return Credentials()
        key = reveal(auth.key).strip()
        if auth.param:
            return Credentials(params=[(auth.param, key)])
        return Credentials({auth.header or "X-API-Key": key})

    def _basic(self, user: str, password: str) -> dict[str, str]:
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._derived.append(encoded)
        return {"Authorization": f"Basic {encoded}"}

    def _token(self, auth: OAuth2, post: Post, warn: Callable[[str], None]) -> Credentials:
        reveal = self._secrets.reveal
        form = {"grant_type": "client_credentials"}
        if auth.refresh_token:
            refresh = self._refresh_token or reveal(auth.refresh_token).strip()
            form = {"grant_type": "refresh_token", "refresh_token": refresh}
        form |= {"scope": auth.scope} if auth.scope else {}
        form |= {name: reveal(value) for name, value in auth.params.items()}
        client = {"client_id": reveal(auth.client_id)}
        if auth.client_secret:
            client["client_secret"] = reveal(auth.client_secret).strip()
        asked = time.monotonic()
        answer = post({}, form | client)
        if answer.status in (400, 401) and auth.client_secret and b"_grant" not in answer.body:
            # Some servers take the client's secret only as Basic authentication.
            answer = post(self._basic(*map(quote_plus, client.values())), form)
        if not 200 <= answer.status < 300:
            raise TokenRefused(answer)
        granted = _granted(answer)
        self._derived.append(granted["access_token"])
        newer = granted.get("refresh_token")
        if auth.refresh_token and isinstance(newer, str) and newer not in ("", refresh):
            self._keep(auth.refresh_token, newer, warn)
        header = {"Authorization": f"Bearer {granted['access_token']}"}
        return Credentials(header, good_until=good_until(granted, asked))

    def _keep(self, secret: Secret, token: str, warn: Callable[[str], None]) -> None:
        self._derived.append(token)
        is_stored = self._secrets.replace(secret, token)
        if not is_stored and self._refresh_token is None:
            warn(
                f"The server gave a new refresh token, and {secret.secret} cannot be changed where "
                "it is kept. If that retires the old one, the next run cannot sign in: keep it in "
                "`.env` or a `files` store that can be written to, or use client credentials."
            )
        self._refresh_token = None if is_stored else token


def _granted(answer: Answer) -> dict[str, Any]:
    granted = answer.document
    if granted.get("access_token") and isinstance(granted["access_token"], str):
        return granted
    raise LoadbookError("The answer from `token_url` holds no access_token. Check that address.")
