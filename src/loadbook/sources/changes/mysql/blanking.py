"""Make null, in a row event, the columns whose values no load needs, before it reaches a disk."""

from collections.abc import Callable

from loadbook.model.changes import Gap
from loadbook.sources.changes.mysql.layouts import Field, layout_of
from loadbook.sources.changes.mysql.spool import UPDATE

Blank = Callable[[int, bytes], bytes]  # given an event's kind and rows

_UNREADABLE = b""  # no decoder accepts it, so its load meets a gap

# An image's new bitmap of nulls, then runs of values: bytes, the size of a length that follows
# them with its value, and whether the run is kept.
_Plan = tuple[bytes, list[tuple[int, int, bool]]]


def blanker(table_map: bytes, needed: Callable[[str], bool]) -> Blank | None:
    """None if every column is needed."""
    try:
        fields = [(field, needed(name)) for name, field in layout_of(table_map).items()]
    except (Gap, ValueError, LookupError):
        return lambda kind, rows: _UNREADABLE
    return None if all(keep for _, keep in fields) else _Blanker(fields)


class _Blanker:
    def __init__(self, fields: list[tuple[Field, bool]]) -> None:
        self._fields = fields
        self._size = (len(fields) + 7) // 8
        self._sides: dict[bytes, tuple[list[tuple[Field, bool]], int, dict[bytes, _Plan]]] = {}

    def __call__(self, kind: int, rows: bytes) -> bytes:
        size, end = self._size, len(rows)
        at = size * (2 if kind == UPDATE else 1)
        sides = [self._side(rows[start : start + size]) for start in range(0, at, size)]
        kept = [rows[:at]]
        while at < end:
            for sent, width, plans in sides:
                nulls = rows[at : at + width]
                at += width
                blanked, runs = plans.get(nulls) or plans.setdefault(nulls, _plan(sent, nulls))
                kept.append(blanked)
                for skip, prefix, keep in runs:
                    stop = at + skip + prefix
                    if prefix:
                        stop += int.from_bytes(rows[stop - prefix : stop], "little")
                    if keep:
                        kept.append(rows[at:stop])
                    at = stop
        return b"".join(kept) if at == end else _UNREADABLE

    def _side(self, present: bytes) -> tuple[list[tuple[Field, bool]], int, dict[bytes, _Plan]]:
        if present not in self._sides:
            bits = int.from_bytes(present, "little")
            sent = [one for index, one in enumerate(self._fields) if bits >> index & 1]
            self._sides[present] = sent, (len(sent) + 7) // 8, {}
        return self._sides[present]


def _plan(sent: list[tuple[Field, bool]], nulls: bytes) -> _Plan:
    bits = int.from_bytes(nulls, "little")
    runs: list[tuple[int, int, bool]] = []
    for index, (field, keep) in enumerate(sent):
        if bits >> index & 1:
            continue
        bits |= (not keep) << index
        joins = runs and runs[-1][1:] == (0, keep)
        runs.append((field.size + (runs.pop()[0] if joins else 0), field.prefix, keep))
    return bits.to_bytes(len(nulls), "little"), runs
