"""Secrets from a key/value engine of HashiCorp Vault."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from loadbook.errors import LoadbookError, suggest
from loadbook.identity.entra import Reveal
from loadbook.network.wire import Answer
from loadbook.secrets.endpoint import Endpoint
from loadbook.secrets.mounted import parts_of
from loadbook.spec.store_servers import VaultAppRole, VaultStore


class Vault:
    def __init__(self, store: VaultStore, credential: Reveal, hide: Callable[[str], str]) -> None:
        self._store = store
        self._credential = credential
        self._hide = hide
        self._server = Endpoint("Vault", store.url, store.request_timeout)
        self._headers = {"X-Vault-Request": "true"}  # a Vault proxy may insist on it
        if store.namespace:
            self._headers["X-Vault-Namespace"] = store.namespace
        self._token: str | None = None
        # Kept whole, so that a user and a password are never of two different rotations.
        self._entries: dict[str, dict[str, Any]] = {}

    def __call__(self, name: str) -> str:
        *folders, key = parts_of(name)
        path = "/".join(filter(None, [(self._store.path or "").strip("/"), *folders]))
        if not path:
            raise LoadbookError(
                f"A secret is one key of an entry in Vault. Name the entry with `path` under "
                f"`secrets:`, or write {{secret: ENTRY/{key}}}."
            )
        if self._entries.get(path, {}).get(key) is None:
            self._entries[path] = self._entry(path)
        entry = self._entries[path]
        if (value := entry.get(key)) is None:
            others = [other for other in entry if other != key]
            raise LoadbookError(
                f"The entry {self._store.mount}/{path} in Vault has no key {key!r}. "
                f"{suggest(key, others)}"
            )
        return value if isinstance(value, str) else json.dumps(value)

    def _entry(self, path: str) -> dict[str, Any]:
        store, versioned = self._store, self._store.kv_version == 2
        place = f"{store.mount.strip('/')}/{'data/' if versioned else ''}{path}"
        had_token = self._token is not None
        answer = self._read(place)
        if answer.status == 403 and had_token:  # it may have run out since
            self._token = None
            answer = self._read(place)
        data = answer.document.get("data")
        if versioned and isinstance(data, dict):
            data = data.get("data")
        if answer.status == 200 and isinstance(data, dict):
            return data
        fixes = {
            403: f"Check that the token is still valid, and that its policy may read {place}.",
            404: f"There is no entry at {place}. Write it, or check `mount`, `path`, "
            "`kv_version` and `namespace` under `secrets:`.",
        }
        fix = fixes.get(answer.status, "Check `url` and `kv_version` under `secrets:`.")
        raise self._server.refusal(answer, fix)

    def _read(self, place: str) -> Answer:
        token = self._token = self._token or self._sign_in()
        return self._server.ask(f"v1/{quote(place)}", {**self._headers, "X-Vault-Token": token})

    def _sign_in(self) -> str:
        auth = self._store.auth
        if not isinstance(auth, VaultAppRole):
            return self._credential(auth.token).strip()
        ids = {"role_id": auth.role_id, "secret_id": auth.secret_id}
        body = json.dumps({name: self._credential(one).strip() for name, one in ids.items()})
        login = f"v1/auth/{quote(auth.mount.strip('/'))}/login"
        answer = self._server.ask(login, self._headers, body.encode())
        granted = answer.document.get("auth")
        if isinstance(granted, dict) and isinstance(token := granted.get("client_token"), str):
            return self._hide(token)
        raise self._server.refusal(
            answer,
            f"Check `role_id` and `mount` under `secrets.auth`, and that {auth.secret_id.secret} "
            "holds a secret id that is not used up or expired.",
        )
