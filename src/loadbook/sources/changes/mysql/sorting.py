"""Sort a log's events by table, and keep only what was committed."""

import re
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from loadbook.model.nameless import NamelessFile
from loadbook.sources.changes.mysql import events as ev
from loadbook.sources.changes.mysql.spool import DELETE, EMPTIED, INSERT, PARTIAL, UPDATE, Spool
from loadbook.sources.changes.mysql.statements import Name, effect_of, tokens

_HELD_BYTES = 8 << 20
_MOST_MAPS = 10_000
# By event: what it does, whether a field of variable length comes first, and whether it is packed.
_ROWS = {
    first + kind: (kind, extra, packed)
    for first, extra, packed in ((23, 0, 0), (30, 1, 0), (166, 0, 1), (169, 1, 1))
    for kind in (INSERT, UPDATE, DELETE)
}
# Stop, rotate, values for a statement, heartbeats, a statement's text, lists of GTIDs, and such.
_IDLE = frozenset((3, 4, 5, 9, 11, 13, 14, 15, 17, 27, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164))
_IGNORABLE, _USES_TEMPORARY = 0x80, 0x04  # an event's flags
_NO_BACKSLASH_ESCAPES = 1 << 20
_CONTROL = re.compile(
    rb"(BEGIN|COMMIT|ROLLBACK)$|(SAVEPOINT|ROLLBACK TO) (.*)|XA (\w+) X'(\w*)',X'(\w*)',(\d+)",
    re.DOTALL,
)
_STATEMENT = (
    "a write was logged as a statement, not as rows (set binlog_format to ROW in every session)"
)
_QUERY_HEAD = struct.Struct("<8xB2xH")

Xid = tuple[int, bytes, bytes]
_Mapped = tuple[Spool, int]  # and the number of its layout


@dataclass
class Prepared:
    """The first half of an XA transaction."""

    spools: dict[Name, Spool] = field(default_factory=dict)
    doubt: str | None = None


class Sorter:
    def __init__(
        self,
        tables: Mapping[Name, bool],  # and whether each can roll back
        file: NamelessFile,
        fold: Callable[[str], str],
        look_back: Callable[[Xid], Prepared | None] = lambda _: None,
        layouts: dict[bytes, int] | None = None,
    ) -> None:
        self._file, self._fold, self._look_back = file, fold, look_back
        self.spools = {name: Spool(file) for name in tables}
        self.layouts = {} if layouts is None else layouts  # each table map that differs, numbered
        self.prepared: dict[Xid, Prepared] = {}
        self._no_rollback = {self.spools[name] for name, undoes in tables.items() if not undoes}
        self._maps: dict[bytes, _Mapped | None] = {}
        self._open: dict[Spool, int] = {}  # each one's size before this transaction
        self._savepoints: dict[str, dict[Spool, int]] = {}
        self._doubt: str | None = None  # why this transaction may have changed any table
        self._by_id: dict[bytes, _Mapped | None] = {}
        self._micros = self._held = 0

    def sort(self, events: Iterable[ev.Event]) -> None:
        self._sort(events)
        self._undo({}, 0)
        self._flush()

    def _sort(self, events: Iterable[ev.Event]) -> None:
        by_id, maps = self._by_id, self._maps
        for kind, at, seconds, flags, body in events:
            if kind in _ROWS:
                if followed := by_id.get(body[:6]):
                    self._rows(kind, at, body, *followed)
            elif kind == ev.TABLE_MAP:
                by_id[body[:6]] = maps[body] if body in maps else self._map(body)
            elif kind == ev.XID:
                self._commit(at)
            elif kind in ev.BEGINNINGS:
                if self._open:  # the server crashed while it wrote the last transaction
                    self._undo({}, at)
                    self._savepoints.clear()
                self._doubt = None
                # MySQL gives the microsecond of the commit, in 55 bits.
                exact = kind in ev.MYSQL_GTIDS and int.from_bytes(body[42:49], "little") % (1 << 55)
                self._micros = exact or seconds * 1_000_000
            elif kind in (ev.QUERY, ev.COMPRESSED_QUERY):
                self._query(kind, at, flags, body)
            elif kind not in _IDLE:
                self._rare(kind, at, flags, body)

    def _rare(self, kind: int, at: int, flags: int, body: bytes) -> None:
        if kind == ev.PAYLOAD:
            self._sort(ev.payload_events(body, at))
        elif kind == ev.XA_PREPARE:
            self._prepare(at, body)
        elif kind == ev.LOAD_QUERY:
            self._distrust(at)
        elif kind == ev.PARTIAL_UPDATE:
            if followed := self._by_id.get(body[:6]):
                self._add(followed[0], PARTIAL, at, 0, b"")
        elif kind == ev.INCIDENT:
            self._break_all(at, "the server noted that its binary log lacks some changes")
        elif not flags & _IGNORABLE:
            self._break_all(at, f"the binary log has an event of the unknown kind {kind}")

    def _map(self, body: bytes) -> _Mapped | None:
        if len(self._maps) > _MOST_MAPS:
            self._maps.clear()
        middle = 9 + body[8]
        end = middle + 2 + body[middle + 1]
        database, table = (
            part.decode(errors="replace") for part in (body[9:middle], body[middle + 2 : end])
        )
        name, layout = (self._fold(database), self._fold(table)), body[end + 1 :]
        found = None
        if spool := self.spools.get(name):
            found = spool, self.layouts.setdefault(layout, len(self.layouts))
        self._maps[body] = found
        return found

    def _rows(self, event: int, at: int, body: bytes, spool: Spool, layout: int) -> None:
        kind, extra, packed = _ROWS[event]
        start = 8 + (body[8] | body[9] << 8 if extra else 0)
        width, start = ev.packed_number(body, start)
        if packed:
            end = start + (width + 7) // 8 * (2 if kind == UPDATE else 1)
            rows = body[start:end] + ev.inflated(body[end:])
        else:
            rows = body[start:]
        self._add(spool, kind, at, layout, rows)

    def _add(self, spool: Spool, kind: int, at: int, layout: int, rows: bytes) -> None:
        if spool not in self._open:
            self._open[spool] = spool.size
        spool.add(kind, at, self._micros, layout, rows)
        self._held += len(rows) + 32
        if self._held > _HELD_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._held = 0
        for spool in self.spools.values():
            spool.flush()

    def _commit(self, at: int) -> None:
        if self._doubt:
            self._break_all(at, self._doubt)
        self._doubt = None
        self._open.clear()
        self._savepoints.clear()
        self._by_id.clear()

    def _undo(self, sizes: Mapping[Spool, int], at: int) -> None:
        """Roll back to a savepoint's sizes or, with none, the whole transaction."""
        for spool, first in self._open.items():
            size = sizes.get(spool, first)
            if spool in self._no_rollback and size < spool.size:
                spool.broken = max(spool.broken, (at, "a rollback left some of its rows changed"))
            spool.cut(size)
        if not sizes:
            self._open.clear()

    def _prepare(self, at: int, body: bytes) -> None:
        one_phase, format_id, first, second = struct.unpack_from("<?III", body)
        if not one_phase:
            xid = (format_id, body[13 : 13 + first], body[13 + first : 13 + first + second])
            prepared = self.prepared[xid] = Prepared(doubt=self._doubt)
            for name, spool in self.spools.items():
                if spool in self._open and spool not in self._no_rollback:
                    aside = prepared.spools[name] = Spool(self._file)
                    for record in spool.records(self._open[spool]):
                        aside.add(*record)
                        aside.flush()
                    spool.cut(self._open[spool])
        self._commit(at)

    def _decide(self, xid: Xid, at: int, *, commit: bool) -> None:
        prepared = self.prepared.pop(xid, None)
        if commit:
            prepared = prepared or self._look_back(xid)
            if prepared is None:
                prepared = Prepared(doubt="an XA transaction's rows were purged before its commit")
            self._doubt = prepared.doubt
            for name, aside in prepared.spools.items():
                for kind, _, _, layout, rows in aside.records():
                    self._add(self.spools[name], kind, at, layout, rows)
        self._commit(at)

    def _query(self, kind: int, at: int, flags: int, body: bytes) -> None:
        length, variables = _QUERY_HEAD.unpack_from(body)
        start = _QUERY_HEAD.size + variables
        sql = body[start + length + 1 :]
        if sql == b"BEGIN":
            return
        sql = ev.inflated(sql) if kind == ev.COMPRESSED_QUERY else sql
        if control := _CONTROL.match(sql):
            self._control(control, at)
            return
        # Both servers write the session's flags first, and its sql_mode second.
        escapes = not int.from_bytes(body[19:27], "little") & _NO_BACKSLASH_ESCAPES
        database = body[start : start + length].decode(errors="replace")
        effect = effect_of(sql.decode(errors="replace"), database, escapes=escapes)
        if effect.writes:
            self._distrust(at)
        broken = list(effect.broken)
        if effect.emptied:
            spool = self.spools.get((self._fold(effect.emptied[0]), self._fold(effect.emptied[1])))
            if spool and not flags & _USES_TEMPORARY:
                self._add(spool, EMPTIED, at, 0, b"")
                self._open.pop(spool)
            else:
                broken.append(effect.emptied)
        for name in broken:
            self._break(name, at, f"the binary log cannot carry what {effect.verb} did to it")

    def _control(self, said: "re.Match[bytes]", at: int) -> None:
        if said[4] in (b"COMMIT", b"ROLLBACK"):
            xid = (int(said[7]), bytes.fromhex(said[5].decode()), bytes.fromhex(said[6].decode()))
            self._decide(xid, at, commit=said[4] == b"COMMIT")
        elif said[2]:
            name = next(tokens(said[3].decode(errors="replace"))).name.casefold()
            if said[2] == b"SAVEPOINT":
                self._savepoints[name] = {spool: spool.size for spool in self._open}
            else:  # a savepoint that was not logged came before any change
                self._undo(self._savepoints.get(name, {}), at)
        elif said[1]:
            if said[1] == b"ROLLBACK":
                self._undo({}, at)
            self._commit(at)

    def _break(self, name: Name, at: int, why: str) -> None:
        database, table = map(self._fold, name)
        unreadable = "\ufffd" in database + table  # the client's character set was not UTF-8
        for known, spool in self.spools.items():
            named = known[0] == database and table in ("", known[1])
            if named or (unreadable and not "".join(known).isascii()):
                spool.broken = (at, why)

    def _distrust(self, at: int) -> None:
        """Now, since no commit may follow; and at the commit, which XA may put off."""
        self._doubt = _STATEMENT
        self._break_all(at, _STATEMENT)

    def _break_all(self, at: int, why: str) -> None:
        for spool in self.spools.values():
            spool.broken = (at, why)
