"""Secrets from a Databricks scope: through dbutils inside Databricks, and elsewhere its API."""

import base64
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from loadbook.errors import LoadbookError
from loadbook.identity.databricks import databricks_tokens
from loadbook.identity.entra import Reveal
from loadbook.network.wire import Answer
from loadbook.secrets.endpoint import Endpoint
from loadbook.spec.apis import BearerAuth
from loadbook.spec.store_servers import DatabricksStore
from loadbook.spec.values import Secret


def open_scope(store: DatabricksStore, credential: Reveal) -> Callable[[str], str]:
    if store.host:
        return _ByApi(store, store.host, credential)
    return _ByDbutils(store.scope, _dbutils())


def _spellings(name: str) -> list[str]:
    """A scope that Key Vault backs allows no underscore."""
    return list(dict.fromkeys([name, name.replace("_", "-")]))


def _dbutils() -> Any:
    if found := getattr(sys.modules.get("__main__"), "dbutils", None):
        return found
    cause = "This is not Databricks"
    # Outside Databricks, this import would go looking for a workspace and credentials.
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        try:
            return importlib.import_module("databricks.sdk.runtime").dbutils
        except Exception as error:
            cause = f"This process has no dbutils ({_first_line(error)})"
    raise LoadbookError(
        f"{cause}, so the store needs the workspace's address. Add `host` under `secrets:`."
    )


def _first_line(error: Exception) -> str:
    """Java's stack trace comes with the message."""
    lines = [line.strip(": ") for line in str(error).splitlines() if line.strip()]
    return next((line for line in lines if "Exception" in line), lines[0] if lines else "")[:300]


class _ByDbutils:
    def __init__(self, scope: str, dbutils: Any) -> None:
        self._scope = scope
        self._dbutils = dbutils

    def __call__(self, name: str) -> str:
        causes = []
        for key in _spellings(name):
            try:
                return str(self._dbutils.secrets.get(scope=self._scope, key=key))
            except Exception as error:  # its class differs by runtime
                causes.append(_first_line(error))
        raise LoadbookError(f"dbutils said: {causes[0].rstrip('.')}. {_put(self._scope, name)}")


class _ByApi:
    def __init__(self, store: DatabricksStore, host: str, credential: Reveal) -> None:
        auth = store.auth or BearerAuth(type="bearer", token=Secret(secret="DATABRICKS_TOKEN"))
        self._scope = store.scope
        self._tokens = databricks_tokens(auth, host, credential)
        self._server = Endpoint("Databricks", host, store.request_timeout)

    def __call__(self, name: str) -> str:
        answers: list[Answer] = []
        for key in _spellings(name):
            query = urlencode({"scope": self._scope, "key": key})
            answer = self._server.ask_as(self._tokens, f"api/2.0/secrets/get?{query}")
            if answer.status == 200 and isinstance(value := answer.document.get("value"), str):
                return _decoded(value)
            answers.append(answer)
            if answer.status not in (400, 404):
                break
        fixes = {
            401: "Check `secrets.auth`, and that its token or secret has not expired.",
            403: "Check `secrets.auth`, and that this identity may READ the scope.",
            404: _put(self._scope, name),
        }
        telling = answers[0] if answers[0].status == answers[-1].status else answers[-1]
        fix = fixes.get(telling.status, "Check `secrets.host` and `secrets.scope`.")
        raise self._server.refusal(telling, fix, self._tokens)


def _decoded(value: str) -> str:
    try:
        return base64.b64decode(value, validate=True).decode()
    except ValueError:
        raise LoadbookError("It holds bytes that are not UTF-8 text. Store it as text.") from None


def _put(scope: str, name: str) -> str:
    return f"Check that the scope {scope!r} exists and has the key {name}."
