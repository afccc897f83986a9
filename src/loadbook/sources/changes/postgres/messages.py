"""Take pgoutput's messages apart, a field of a whole batch at a time.

The formats are those of protocol version 1, in the manual's "Logical Replication Message Formats".
"""

import struct
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BCRIUDT"
_NEW, _TEXT, _UNSENT = b"Ntu"


def i32(number: int) -> pa.Scalar:
    """Beside a plain int, Arrow would widen a whole array to 64 bits."""
    return pa.scalar(number, pa.int32())


def equals(kinds: pa.Array, kind: int) -> pa.BooleanArray:
    return pc.equal(kinds, pa.scalar(kind, pa.uint8()))


class Messages:
    """A place is an index into the bytes that all the messages share, one for each message."""

    def __init__(self, data: pa.BinaryArray) -> None:
        _, offsets, self._buffer = data.buffers()
        self._data = data
        self._bytes = pa.Array.from_buffers(pa.uint8(), self._buffer.size, [None, self._buffer])
        self.starts = pa.Array.from_buffers(pa.int32(), len(data), [None, offsets], 0, data.offset)
        self.kinds = self.byte(self.starts)

    def byte(self, places: pa.Array, ahead: int = 0) -> pa.Array:
        return self._bytes.slice(ahead).take(places)

    def number(self, places: pa.Array, ahead: int, size: int) -> pa.Array:
        """Big-endian, as int64."""
        total = self.byte(places, ahead).cast(pa.int64())
        for more in range(ahead + 1, ahead + size):
            total = pc.bit_wise_or(pc.shift_left(total, 8), self.byte(places, more))
        return total

    def tuples(self, places: pa.Array, names: Sequence[str], wanted: Set[str]) -> "Tuples":
        """The TupleData at each place, of these columns. A null place gives null values."""
        values, unsent = {}, {}
        places = pc.add(places, i32(2))
        for column in names:
            kinds = self.byte(places)
            sent = equals(kinds, _TEXT)
            all_sent = sent.true_count == len(sent)
            heads = places if all_sent else pc.if_else(sent, places, pa.scalar(None, pa.int32()))
            sizes = self.number(heads, 5 - self._size_bytes, self._size_bytes).cast(pa.int32())
            steps = pc.add(sizes, i32(5)).fill_null(1)
            ends = pc.add(places, steps)
            if column in wanted:
                values[column] = self._between(pc.add(heads, i32(5)), ends)
                if not all_sent and (left_out := equals(kinds, _UNSENT)).true_count:
                    unsent[column] = left_out.fill_null(False)
            places = ends
        return Tuples(values, unsent, places)

    @cached_property
    def _size_bytes(self) -> int:
        """How many of a length's four bytes can be other than zero."""
        return (int(pc.max(pc.binary_length(self._data)).as_py()).bit_length() + 7) // 8

    @cached_property
    def _evens(self) -> pa.Array:
        return pa.arange(0, 2 * len(self._data), 2)

    @cached_property
    def _zipper(self) -> pa.Array:
        count = len(self._data)
        both = pa.arange(0, 2 * count)
        return pc.add(pc.shift_right(both, 1), pc.multiply(pc.bit_wise_and(both, 1), count))

    def _between(self, starts: pa.Array, ends: pa.Array) -> pa.BinaryArray:
        """Views the bytes as values and the stretches between them, and takes every other one."""
        picks = self._evens
        if starts.null_count:
            picks = pc.if_else(starts.is_valid(), picks, None)
            ends = pc.coalesce(ends, self.starts)
            starts = pc.coalesce(starts, ends)
        offsets = pa.concat_arrays([starts, ends]).take(self._zipper)
        buffers = [None, offsets.buffers()[1], self._buffer]
        return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers).take(picks)


@dataclass(frozen=True)
class Tuples:
    values: dict[str, pa.BinaryArray]
    unsent: dict[str, pa.BooleanArray]
    ends: pa.Array


def row_images(
    messages: Messages, names: Sequence[str], wanted: Set[str]
) -> tuple[Tuples, Tuples | None]:
    """Of inserts, updates and deletes: each one's last tuple, and the updates' old tuples."""
    first = pc.add(messages.starts, i32(6))
    has_new_first = equals(messages.byte(messages.starts, 5), _NEW)
    has_two = pc.and_not(equals(messages.kinds, UPDATE), has_new_first)
    if not has_two.true_count:
        return messages.tuples(first, names, wanted), None
    old = messages.tuples(pc.if_else(has_two, first, pa.scalar(None, pa.int32())), names, wanted)
    return messages.tuples(pc.coalesce(pc.add(old.ends, i32(1)), first), names, wanted), old


@dataclass(frozen=True)
class Relation:
    """A table's columns as they were when the changes that follow were made."""

    names: tuple[str, ...]
    types: tuple[int, ...]
    identity: frozenset[str]

    @classmethod
    def parse(cls, message: bytes) -> "Relation":
        place = message.index(0, message.index(0, 5) + 1) + 2  # past schema, name and identity
        (count,) = struct.unpack_from("!H", message, place)
        place += 2
        names, types, identity = [], [], set()
        for _ in range(count):
            end = message.index(0, place + 1)
            names.append(message[place + 1 : end].decode(errors="replace"))
            types.append(struct.unpack_from("!I", message, end + 1)[0])
            if message[place] & 1:
                identity.add(names[-1])
            place = end + 9
        return cls(tuple(names), tuple(types), frozenset(identity))


def truncated(message: bytes) -> tuple[int, ...]:
    """The tables that a Truncate message names."""
    (count,) = struct.unpack_from("!I", message, 1)
    return struct.unpack_from(f"!{count}I", message, 6)
