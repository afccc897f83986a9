"""Cut row events into columns, with no Python object per value.

An image is a row as it was or became: a bitmap of nulls, then the other values. Python only walks
from image to image; Arrow then steps through all of them a column at a time."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from loadbook.sources.changes.mysql.layouts import Field
from loadbook.sources.changes.mysql.spool import UPDATE
from loadbook.sources.sql.mysql_packets import number, spans
from loadbook.sources.sql.rows import CHUNK_BYTES

_MOST_CELLS = 500_000
_VALUE, _NULL, _ABSENT = range(3)

# An image's number among the shapes; pairs of bytes to skip and the size of the length that comes
# next; and the bytes after the last of those.
_Plan = tuple[int, tuple[tuple[int, int], ...], int]


@dataclass(frozen=True)
class Cells:
    values: pa.Array  # binary, as stored
    absent: pa.Array | None  # which images leave the column out, if any do


class Images:
    """Successive changes to rows of one layout."""

    def __init__(self, layout: Mapping[str, Field]) -> None:
        self.layout = layout
        self._fields = list(layout.values())
        self._most_rows = max(1, _MOST_CELLS // len(layout))
        self._data = bytearray()
        self._shapes = bytearray()  # for each shape, the state of each column
        self._plans: dict[bytes, tuple[int, dict[bytes, _Plan]]] = {}
        # Where each image starts, then its shape. An insert's or a delete's one image is in both.
        self._old, self._new = array("q"), array("q")
        self._kinds, self._micros = array("b"), array("q")

    def __len__(self) -> int:
        return len(self._kinds)

    @property
    def full(self) -> bool:
        return len(self._data) >= CHUNK_BYTES or len(self._kinds) >= self._most_rows

    @property
    def kinds(self) -> pa.Array:
        return _arrow(self._kinds, pa.int8())

    @property
    def times(self) -> pa.Array:
        return _arrow(self._micros, pa.timestamp("us", "UTC"))

    def add(self, kind: int, micros: int, rows: bytes) -> None:
        at = size = (len(self._fields) + 7) // 8
        sides = [self._side(rows[:size])]
        if kind == UPDATE:
            at += size
            sides.append(self._side(rows[size:at]))
        base, end, found = len(self._data), len(rows), array("q")
        while at < end:
            for present, nulls, plans in sides:
                start = at + nulls
                shape, steps, rest = plans.get(rows[at:start]) or self._plan(
                    present, rows[at:start]
                )
                found.append(base + start | shape << 32)
                at = start
                for skip, prefix in steps:
                    at += skip + prefix
                    if prefix == 1:
                        at += rows[at - 1]
                    else:
                        at += int.from_bytes(rows[at - prefix : at], "little")
                at += rest
        if at != end:
            raise ValueError("a row does not end with its event")
        self._data += rows
        self._old += found[::2] if kind == UPDATE else found
        self._new += found[1::2] if kind == UPDATE else found
        count = len(found) // len(sides)
        self._kinds.frombytes(bytes([kind]) * count)
        self._micros += array("q", [micros]) * count

    def before(self, names: Collection[str]) -> dict[str, Cells]:
        return dict(self._columns(self._old, names))

    def after(self, names: Collection[str]) -> dict[str, Cells]:
        return dict(self._columns(self._new, names))

    def _side(self, present: bytes) -> tuple[bytes, int, dict[bytes, _Plan]]:
        if present not in self._plans:
            bits = int.from_bytes(present, "little") % (1 << len(self._fields))
            self._plans[present] = ((bits.bit_count() + 7) // 8, {})
        return present, *self._plans[present]

    def _plan(self, present: bytes, nulls: bytes) -> _Plan:
        sent, empty = int.from_bytes(present, "little"), int.from_bytes(nulls, "little")
        shape, steps, skip = len(self._shapes) // len(self._fields), [], 0
        for index, field in enumerate(self._fields):
            state = _ABSENT
            if sent >> index & 1:
                state, empty = empty & 1, empty >> 1
            self._shapes.append(state)
            if state == _VALUE and field.prefix:
                steps.append((skip, field.prefix))
                skip = 0
            elif state == _VALUE:
                skip += field.size
        plan = self._plans[present][1][nulls] = (shape, tuple(steps), skip)
        return plan

    def _columns(self, images: "array[int]", names: Iterable[str]) -> Iterator[tuple[str, Cells]]:
        wanted = set(names) & set(self.layout)
        data, both = pa.py_buffer(self._data), _arrow(images, pa.int64())
        octets = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
        at, shapes = pc.bit_wise_and(both, number(0xFFFFFFFF)), pc.shift_right(both, number(32))
        for index, (name, field) in enumerate(self.layout.items()):
            if not wanted:
                return
            states = self._shapes[index :: len(self._fields)]
            state = _arrow(states, pa.int8()).take(shapes) if any(states) else None
            missing = None if state is None else state.cast(pa.bool_())
            start, size = at, number(field.size)
            if field.prefix:
                safe = at if missing is None else pc.if_else(missing, number(0), at)
                for place in range(field.prefix):
                    octet = octets.take(pc.min_element_wise(pc.add(safe, place), data.size - 1))
                    size = pc.add(size, pc.shift_left(octet.cast(pa.int64()), number(8 * place)))
                start = pc.add(at, number(field.prefix))
            end = pc.add(start, size)
            if missing is not None:
                start, end = pc.if_else(missing, at, start), pc.if_else(missing, at, end)
            at = end
            if name in wanted:
                wanted.remove(name)
                absent = pc.equal(state, _ABSENT) if _ABSENT in states else None
                yield name, Cells(spans(data, start, end, missing), absent)


def _arrow(values: "array[int] | bytearray", kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
