"""Find the table that a load names, or say which one was probably meant."""

import re

from loadbook.errors import LoadbookError, nearest, suggest
from loadbook.model.source import Description
from loadbook.sources.sql.dialect import Dialect, Session

Name = tuple[str | None, str]

_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|\[(?:[^\]]|\]\])+\]|[^.]+'
_QUOTED = re.compile(rf"(?:({_PART})\.)?({_PART})")
_CLOSERS = {'"': '"', "`": "`", "[": "]"}
MAX_NAME_LENGTH = 1000


def readings(schema: str | None, table: str) -> list[Name]:
    """What the words may mean, likeliest first: a dot parts schema from table if it can."""
    if schema is not None:
        return [(schema, table)]
    dots = [index for index in range(1, len(table) - 1) if table[index] == "."]
    found: list[Name] = [(table[:dot], table[dot + 1 :]) for dot in dots[:4]]
    found.append((None, table))
    if quoted := _QUOTED.fullmatch(table):
        found.append((quoted[1] and _unquoted(quoted[1]), _unquoted(quoted[2])))
    return list(dict.fromkeys(found))


def _unquoted(part: str) -> str:
    closer = _CLOSERS.get(part[0])
    return part[1:-1].replace(closer * 2, closer) if len(part) > 2 and part[-1] == closer else part


def resolve(
    dialect: Dialect, session: Session, connection: str, schema: str | None, table: str
) -> Description | LoadbookError:
    """The error is returned, since the session is still sound."""
    typed = shown((schema, table))
    if "\x00" in typed or len(typed) > MAX_NAME_LENGTH:
        return LoadbookError(f"{typed[:80]!r} cannot be a table's name. Correct `table`.")
    wanted = readings(schema, table)
    for name in wanted:
        if found := dialect.tables(session, *name):
            return found[0]
    known = dialect.names(session)
    alike = _differing_in_case(dialect, session, wanted, known)
    if len(alike) == 1:
        return alike[0]
    if alike:
        both = " and ".join(repr(shown((one.schema, one.table))) for one in alike)
        return LoadbookError(
            f"{typed!r} could be {both} in connection {connection!r}. Write it in its exact case."
        )
    return LoadbookError(
        f"Connection {connection!r} has no table or view {typed!r}. {_hint(wanted[0], known)}"
    )


def _differing_in_case(
    dialect: Dialect, session: Session, wanted: list[Name], known: list[Name]
) -> list[Description]:
    for schema, table in wanted:
        names = {
            (None if schema is None else its_schema, its_name)
            for its_schema, its_name in known
            if its_name.casefold() == table.casefold()
            and (schema is None or (its_schema or "").casefold() == schema.casefold())
        }
        found = [one for name in sorted(names, key=shown) for one in dialect.tables(session, *name)]
        if found:
            return found
    return []


def _hint(wanted: Name, known: list[Name]) -> str:
    """Tables are matched by their own names, or a long schema would make them all look alike."""
    schema, table = wanted
    if not known:
        return "It has no tables that this user can see. Check the connection and the rights."
    inside = [name for name in known if name[0] == schema]
    for names in (inside, known):
        if close := nearest(table, {name for _, name in names}):
            plain = schema is None and len({its_schema for its_schema, _ in known}) == 1
            near = [n[1] if plain else shown(n) for match in close for n in names if n[1] == match]
            if plain and any(name.casefold() == table.casefold() for name in near):
                near = [shown(n) for n in names if n[1] in near]  # outside the default schema
            return f"Did you mean {' or '.join(repr(name) for name in near[:3])}?"
    return suggest(table, map(shown, inside or known))


def shown(name: Name) -> str:
    return name[1] if name[0] is None else f"{name[0]}.{name[1]}"
