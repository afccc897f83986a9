"""Connections, from what a user can say in one word and from what control tables call things."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from loadbook.errors import LoadbookError
from loadbook.importers.rows import folded
from loadbook.spec.passwords import passwords_in
from loadbook.spec.values import SECRET_NAME

SERVERS = ("sqlserver", "postgres", "mysql", "oracle")
# The first match wins: "Oracle REST" is an API, and "MySQL Server" is not SQL Server.
_KINDS = {
    "rest": r"^rest|rest$|^api|api$|restapi|restservice|http|odata",
    "postgres": r"postgre|^pg$",
    "mysql": r"mysql|maria",
    "sqlserver": r"sqlserver|mssql|azuresql|sqldb|sqlmi|synapse|^sql$",
    "oracle": r"oracle",
    "files": r"file|csv|parquet|json|excel|ftp|blob|adls|^s3$",
}
_FILE_DATABASES = {".duckdb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}


def kind_of(typed: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.search(names, folded(typed))), None)


def secret_for(name: str, what: str) -> dict[str, str]:
    return {"secret": re.sub(r"\W+", "_", f"{name}_{what}").strip("_").upper()}


def secret_named(typed: str) -> dict[str, str] | None:
    """From a name, or from a Key Vault URL. None for what may be the value itself."""
    in_vault = re.fullmatch(r"https://[^/]+/secrets/([\w-]+)(/\w*)?", typed)
    name = in_vault[1] if in_vault else typed
    return {"secret": name} if re.fullmatch(SECRET_NAME, name) else None


def server(kind: str, address: str, database: str, user: str, password: object) -> dict[str, Any]:
    """`address` may hold a port, as in `tcp:db.example.com,1433`."""
    found = re.fullmatch(r"(?:tcp:)?(.*?)(?:[,:] *([0-9]{1,5}))?", address, re.DOTALL)
    assert found
    fields = {
        "type": kind,
        "host": found[1],
        "port": found[2] and int(found[2]),
        "database": database,
        "user": user,
        "password": password,
    }
    return {name: value for name, value in fields.items() if value}


def connection_at(word: str, name: str, project: Path) -> dict[str, Any] | None:
    """The connection that a server's URL or a database file's path means."""
    if "://" not in word:
        kind = _FILE_DATABASES.get(Path(word).suffix.lower())
        return {"type": kind, "path": path_from(project, word)} if kind else None
    if passwords_in(word):
        raise LoadbookError(
            "Leave the password out of the URL. It is read from the secret "
            f"{secret_for(name, 'password')['secret']}: set that variable."
        )
    try:
        url = urlsplit(word)
        kind, port = kind_of(url.scheme), url.port
    except ValueError:
        return None
    if kind not in SERVERS or not url.hostname or not url.path.strip("/") or url.query:
        return None
    user, database = unquote(url.username or ""), unquote(url.path.strip("/"))
    fields = server(kind, "", database, user, user and secret_for(name, "password"))
    return {"type": kind, "host": url.hostname, **({"port": port} if port else {}), **fields}


def path_from(project: Path, typed: str) -> str:
    """A path typed in the current folder, as the project's files must spell it."""
    path = Path(typed).expanduser()
    try:
        return (path if path.is_absolute() else Path(os.path.relpath(path, project))).as_posix()
    except ValueError:  # on Windows, no way leads from one drive to another
        return path.resolve().as_posix()
