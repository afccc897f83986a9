"""What a statement that was logged as text does to tables. In doubt, it breaks them.

No result quotes the statement, which may hold values of masked columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

Name = tuple[str, str]  # database and table

_QUOTED = r"(?P<quoted>`(?:[^`]|``)*`|\"(?:[^\"{0}]|\"\"{1})*\")|(?P<text>'(?:[^'{0}]|''{1})*')"
_OTHER = (
    r"|/\*M?!\d*|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*"  # a comment with ! is run, others are not
    r"|(?P<word>[\w$\x80-\U0010ffff]+)|(?P<sign>\S)"
)
_TOKEN = {
    True: re.compile(_QUOTED.format(r"\\", r"|\\.") + _OTHER, re.DOTALL),
    False: re.compile(_QUOTED.format("", "") + _OTHER, re.DOTALL),
}
_FIRST_TOKENS = 64
_DEFINITIONS = frozenset(("ALTER", "CREATE", "DROP", "RENAME", "TRUNCATE", "REPAIR"))
_NO_ROWS = frozenset(("GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "SET", "INSTALL", ""))
_FILLERS = frozenset(
    ("OR", "REPLACE", "ONLINE", "IGNORE", "LOCAL", "NO_WRITE_TO_BINLOG", "IF", "NOT", "EXISTS")
)
_WRITES = frozenset(("INSERT", "REPLACE", "UPDATE", "DELETE"))
_WRITE_FILLERS = frozenset(("INTO", "FROM", "IGNORE", "LOW_PRIORITY", "DELAYED", "QUICK"))
# Clauses of ALTER TABLE that leave every row as it is, and hide no earlier cascade or default.
_HARMLESS = re.compile(
    r"(ADD (INDEX|KEY|UNIQUE|FULLTEXT|SPATIAL|CONSTRAINT|FOREIGN|CHECK|PARTITION)"
    r"|(DROP|RENAME|ALTER) (INDEX|KEY|CHECK)|ALTER (COLUMN )?\S+ SET(?! DEFAULT NULL)"
    r"|(DISABLE|ENABLE) KEYS|(COALESCE|ANALYZE|OPTIMIZE|REBUILD) PARTITION)( .*)?"
    r"|REORGANIZE PARTITION(?!.* VALUES IN ).*"  # a new list drops the rows that it leaves out
    r"|((ALGORITHM|LOCK|COMMENT|AUTO_INCREMENT|ROW_FORMAT|STATS_\w+)( =)? \S+ ?)+|FORCE|"
)
_FILLED = re.compile(
    r"\b(NOT NULL|DEFAULT (?!NULL\b)|AS|AUTO_INCREMENT|SERIAL|PRIMARY|SYSTEM|PERIOD)\b|DEFAULT \W"
)


@dataclass(frozen=True)
class Token:
    word: str  # in upper case; "?" for anything in quotes
    name: str  # as it would name something


@dataclass(frozen=True)
class Effect:
    emptied: Name | None = None
    broken: tuple[Name, ...] = ()  # with "" as the table: all of that database
    writes: bool = False  # to any table at all, since triggers and views are not logged
    verb: str = ""


def tokens(sql: str, *, escapes: bool = True) -> Iterator[Token]:
    for found in _TOKEN[escapes].finditer(sql):
        text = found[0]
        if found.lastgroup == "quoted":
            yield Token("?", text[1:-1].replace(text[0] * 2, text[0]))
        elif found.lastgroup:
            yield Token("?", "") if found.lastgroup == "text" else Token(text.upper(), text)


def effect_of(sql: str, database: str, *, escapes: bool = True) -> Effect:
    rest = tokens(sql, escapes=escapes)
    said = list(islice(rest, _FIRST_TOKENS))  # a write may be megabytes long
    words = [token.word for token in said]
    if words[:2] == ["SET", "STATEMENT"]:
        said = said[words.index("FOR") + 1 :] if "FOR" in words else [Token("?", "")]
    verb = said[0].word if said else ""
    if verb in _DEFINITIONS:
        return _definition(verb, [*said[1:], *rest], database)
    if verb in _NO_ROWS and not (verb == "ANALYZE" and _analyzes_a_write(words)):
        return Effect()
    # Hosted servers write their heartbeat into the server's own database, as a statement.
    (target, _), after = name_at(_without(said[1:], _WRITE_FILLERS), database)
    one_table = verb in ("INSERT", "REPLACE") or not after or after[0].word in ("SET", "WHERE")
    return Effect(writes=not (verb in _WRITES and target == "mysql" and one_table))


def _analyzes_a_write(words: Sequence[str]) -> bool:
    """MariaDB's ANALYZE runs the statement that follows it."""
    return not {"TABLE", "TABLES"}.intersection(words[:3])


def name_at(said: Sequence[Token], database: str) -> tuple[Name, Sequence[Token]]:
    """The table named first, and what follows it."""
    if len(said) > 2 and said[1].word == ".":
        return (said[0].name, said[2].name), said[3:]
    return (database, said[0].name if said else ""), said[1:]


def clauses(said: Sequence[Token]) -> list[list[Token]]:
    """Cut at the commas outside brackets."""
    found: list[list[Token]] = [[]]
    depth = 0
    for token in said:
        depth += (token.word == "(") - (token.word == ")")
        if token.word == "," and not depth:
            found.append([])
        else:
            found[-1].append(token)
    return found


def _definition(verb: str, said: Sequence[Token], database: str) -> Effect:
    words = [token.word for token in said[:8]]
    if verb == "TRUNCATE":
        return Effect(emptied=name_at(_without(said, {"TABLE"}), database)[0], verb=verb)
    said = _without(said, _FILLERS)
    kind, said = said[0].word if said else "", _without(said[1:], {"IF", "NOT", "EXISTS"})
    if kind in ("DATABASE", "SCHEMA") and (verb == "DROP" or "REPLACE" in words[:2]):
        return Effect(broken=((said[0].name, ""),), verb=f"{verb} DATABASE")
    if kind not in ("TABLE", "TABLES"):
        return Effect()
    name, rest = name_at(said, database)
    if verb == "CREATE":  # had the table been missing, its DROP or RENAME would have broken it
        named = [] if "EXISTS" in words else [name]
    elif verb == "ALTER":
        plain = words[0] != "IGNORE" and words[1] != "IGNORE" and all(map(_plain, clauses(rest)))
        named = [] if plain else [name, *_named_after(rest, {"RENAME", "TO", "TABLE"}, database)]
    else:
        named = [name, *_named_after(rest, {",", "TO"}, database)]
    return Effect(broken=tuple(named), verb=f"{verb} TABLE")


def _plain(clause: Sequence[Token]) -> bool:
    words = " ".join(token.word for token in clause)
    adds_nulls = words.startswith("ADD ") and not _FILLED.search(words)
    return adds_nulls or bool(_HARMLESS.fullmatch(words) and "PRIMARY" not in words)


def _named_after(said: Sequence[Token], marks: set[str], database: str) -> Iterator[Name]:
    for index, token in enumerate(said[:-1]):
        if token.word in marks:
            yield name_at(said[index + 1 : index + 4], database)[0]


def _without(said: Sequence[Token], leading: frozenset[str] | set[str]) -> Sequence[Token]:
    start = next((index for index, t in enumerate(said) if t.word not in leading), len(said))
    return said[start:]
