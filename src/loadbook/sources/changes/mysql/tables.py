"""What the catalog says of a followed table, beyond its columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import pymysql
from pymysql.constants import ER

from loadbook.sources.changes.mysql.statements import Name, Token, clauses, name_at, tokens
from loadbook.sources.sql.dialect import Session
from loadbook.sources.sql.values import quoted_text

_HIDDEN = (ER.TABLEACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.NO_SUCH_TABLE)
_TRANSACTIONAL = ("INNODB", "ROCKSDB")
# Others, such as MERGE, FEDERATED and CONNECT, show rows that are kept and changed elsewhere.
_LOGGED = (*_TRANSACTIONAL, "MYISAM", "ARIA", "MEMORY", "ARCHIVE", "CSV", "TOKUDB")


@dataclass(frozen=True)
class Cascade:
    """A foreign key by which InnoDB changes rows without logging them."""

    key: str
    parent: Name
    columns: tuple[str, ...]  # the parent's, casefolded: a key may spell them in its own way
    on_delete: bool
    on_update: bool
    versioned: bool = False  # the parent is, and so logs a delete as an update


@dataclass(frozen=True)
class Definition:
    engine: str = "InnoDB"
    versioned: bool = False
    cascades: tuple[Cascade, ...] = ()
    seen: bool = True

    @property
    def transactional(self) -> bool:
        return self.engine.upper() in _TRANSACTIONAL

    @property
    def logged(self) -> bool:
        return self.engine.upper() in _LOGGED


@dataclass(frozen=True)
class Stored:
    charset: str | None
    defaults_to_null: bool


class Definitions:
    """By SHOW CREATE TABLE: MariaDB lists no foreign keys to a user who may only select."""

    def __init__(self, session: Session, quote: Callable[[str], str]) -> None:
        self._session, self._quote = session, quote
        self._known: dict[Name, Definition] = {}

    def of(self, name: Name) -> Definition:
        if name not in self._known:
            try:
                shown = self._session.rows(f"SHOW CREATE TABLE {'.'.join(map(self._quote, name))}")
                self._known[name] = _definition(list(tokens(shown[0][1])), name[0])
            except pymysql.MySQLError as error:
                if error.args[0] not in _HIDDEN:
                    raise
                self._known[name] = Definition(seen=False)
        return self._known[name]

    def cascades(self, name: Name) -> list[Cascade]:
        """Its own, and those that may set them off in turn."""
        found = list(self.of(name).cascades)
        for cascade in found:
            found += [more for more in self.of(cascade.parent).cascades if more not in found]
        return [replace(one, versioned=self.of(one.parent).versioned) for one in found]


def stored_columns(session: Session, name: Name) -> dict[str, Stored]:
    rows = session.rows(
        "SELECT column_name, character_set_name, is_nullable = 'YES' AND extra NOT LIKE"
        " '%GENERATED%' AND (column_default IS NULL OR (column_default = 'NULL' AND VERSION() LIKE"
        " '%MariaDB%')) FROM information_schema.columns"
        f" WHERE table_schema = {quoted_text(name[0])} AND table_name = {quoted_text(name[1])}"
    )
    return {column: Stored(charset, plain == "1") for column, charset, plain in rows}


def _definition(said: Sequence[Token], database: str) -> Definition:
    words = [token.word for token in said]
    if "ENGINE" not in words:  # a view
        return Definition()
    options = len(words) - 1 - words[::-1].index("ENGINE")
    return Definition(
        engine=said[options + 2].name,
        versioned="WITH SYSTEM VERSIONING" in " ".join(words),
        cascades=tuple(_cascades(said[words.index("(") + 1 :], database)),
    )


def _cascades(said: Sequence[Token], database: str) -> Iterator[Cascade]:
    for clause in clauses(said):
        words = [token.word for token in clause]
        if words[:1] != ["CONSTRAINT"] or "REFERENCES" not in words:
            continue
        parent, rest = name_at(clause[words.index("REFERENCES") + 1 :], database)
        end = [token.word for token in rest].index(")")
        rules = " ".join(token.word for token in rest[end:])
        on_delete, on_update = (
            f"{event} CASCADE" in rules or f"{event} SET" in rules for event in ("DELETE", "UPDATE")
        )
        if on_delete or on_update:
            columns = tuple(token.name.casefold() for token in rest[1:end:2])
            yield Cascade(clause[1].name, parent, columns, on_delete, on_update)
