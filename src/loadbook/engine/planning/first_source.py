"""Turn the URL or path given to `init` into a connection that is known to work."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pydantic import ValidationError

from loadbook.engine.planning.proposals import snake_case
from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.secrets.keeper import Keeper
from loadbook.secrets.variables import Variables
from loadbook.sources import open_source
from loadbook.spec.connections import connection_from
from loadbook.spec.passwords import names_a_secret

AskPassword = Callable[[str], str]  # given the secret's name; an empty answer means none

_SERVERS = {
    **dict.fromkeys(("postgres", "postgresql"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql"),
    **dict.fromkeys(("mssql", "sqlserver"), "sqlserver"),
    "oracle": "oracle",
}
_BY_HAND = {
    **dict.fromkeys(("http", "https"), "docs/apis.md"),
    **dict.fromkeys(("s3", "s3a", "abfs", "abfss", "az"), "docs/files.md"),
}
_FORM = "Write it as postgresql://USER@HOST:PORT/DATABASE, or give a file's or a folder's path."


@dataclass(frozen=True)
class FirstSource:
    name: str
    fields: Mapping[str, Any]  # as loadbook.yaml will have them
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # to be kept in .env


def first_source(given: str, folder: Path, ask: AskPassword | None) -> FirstSource:
    """No message repeats `given`, which may hold a password."""
    scheme, is_url, rest = given.strip().removeprefix("jdbc:").partition("://")
    kind = scheme.lower().partition("+")[0]
    if not is_url or kind in ("sqlite", "duckdb"):
        source = _on_disk(rest.removeprefix("/") if is_url else given, folder)
        _try(source, folder)
        return source
    if kind in _BY_HAND:
        raise LoadbookError(
            "--source takes a database or a local folder. For this source, run `loadbook init` "
            f"and add a connection to loadbook.yaml, as {_BY_HAND[kind]} shows."
        )
    source = _with_password(_on_server(scheme.lower(), rest), folder, ask)
    try:
        _try(source, folder)
    except LoadbookError as error:
        if "password" in source.fields or "password" not in str(error).lower():
            raise
        hint = f"No password was given: set the variable {_secret(source.name)}."
        raise LoadbookError(f"{hint} {error}") from None
    return source


def _on_disk(given: str, folder: Path) -> FirstSource:
    path = Path(given).expanduser().resolve()
    if not given.strip() or not os.path.exists(path):  # noqa: PTH110 - Path's raises on a long name
        raise LoadbookError(f"--source is neither a URL nor a path that exists. {_FORM}")
    kind = "files"
    if not path.is_dir():
        with path.open("rb") as file:
            start = file.read(16)
        if not start.startswith(b"SQLite format 3") and start[8:12] != b"DUCK":
            raise LoadbookError(
                f"{path} is not a SQLite or DuckDB database. To load files, give their folder."
            )
        kind = "sqlite" if start.startswith(b"SQLite") else "duckdb"
    place = path.relative_to(folder) if path.is_relative_to(folder) else path
    return FirstSource(_name(path.stem), {"type": kind, "path": place.as_posix()})


def _on_server(scheme: str, rest: str) -> FirstSource:
    # At the last @, since people seldom escape the @, # or / in a password.
    who, _, where = rest.rpartition("@")
    user, _, password = who.partition(":")
    try:
        url = urlsplit(f"//{where}")
        port = url.port
    except ValueError:
        raise LoadbookError(f"The URL's host or port cannot be read. {_FORM}") from None
    options: dict[str, Any] = dict(parse_qsl(url.query))
    user, password = options.pop("user", unquote(user)), options.pop("password", unquote(password))
    kind, database = _SERVERS.get(scheme.partition("+")[0]), unquote(url.path.strip("/"))
    if kind == "oracle":
        database = options.pop("service_name", database)
    if (kind and not database) or re.search("[;=]", where.partition("?")[0]):
        raise LoadbookError(f"The URL names no database in its path. {_FORM}")
    name = _name(database.partition("/")[0] or scheme)
    secrets = {_secret(name): password} if password else {}
    for option in filter(names_a_secret, list(options)):
        if not kind:
            raise LoadbookError(
                f"The URL's {option} is a secret. Run `loadbook init`, and add a connection of "
                "type sqlalchemy with `url: {secret: NAME}`."
            )
        secrets[_secret(name, option)] = options[option]
        options[option] = {"secret": _secret(name, option)}
    if kind:
        place = {"type": kind, "host": url.hostname, "port": port, "database": database}
        fields = {**place, "user": user, "options": options}
        return FirstSource(name, {key: value for key, value in fields.items() if value}, secrets)
    sign_in, query = f"{user}@" * bool(user), f"?{urlencode(options)}" * bool(options)
    plain = f"{scheme}://{sign_in}{url.netloc}{url.path}{query}"
    return FirstSource(name, {"type": "sqlalchemy", "url": plain}, secrets)


def _with_password(source: FirstSource, folder: Path, ask: AskPassword | None) -> FirstSource:
    """From the URL, the variable, .env, or else the user. A server may also need none."""
    name, secrets, known = _secret(source.name), dict(source.secrets), None
    with suppress(LoadbookError):
        known = Variables(folder)(name)
    if known is not None and secrets.pop(name, known) != known:
        raise LoadbookError(
            f"The URL has one password, and {name} another. Leave it out of the URL, or "
            "remove that variable or line of .env."
        )
    if known is None and name not in secrets:
        if not (typed := ask(name) if ask else ""):
            return source
        secrets[name] = typed
    return replace(source, fields={**source.fields, "password": {"secret": name}}, secrets=secrets)


def _try(source: FirstSource, folder: Path) -> None:
    stored = Variables(folder)
    secrets = Keeper(lambda name: source.secrets.get(name) or stored(name))
    try:
        connection = connection_from(dict(source.fields))
    except ValidationError:
        raise LoadbookError(f"The URL does not describe a connection. {_FORM}") from None
    with closing(open_source(connection, Access(source.name, folder, secrets))) as opened:
        opened.discover()


def _name(words: str) -> str:
    name = snake_case(words)[:30].strip("_")
    return name if name[:1].isalpha() and name != "lake" else f"source_{name}".rstrip("_")


def _secret(connection: str, what: str = "password") -> str:
    return f"{connection}_{snake_case(what)}".upper()
