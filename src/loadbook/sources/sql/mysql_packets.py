"""Turn the rows of MySQL's text protocol into columns, with no Python object per value.

A packet is 3 bytes of size, 1 of sequence and a row. A row is its values, each after its length.
Python only walks from packet to packet; Arrow then steps through all rows a column at a time."""

import struct
from array import array
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import CR
from pymysql.err import OperationalError, raise_mysql_exception

_HEADER = 4
_FULL = 0xFFFFFF  # a packet of this size goes on in the next
_NULL, _TWO_BYTES, _THREE_BYTES, _EIGHT_BYTES = 251, 252, 253, 254  # a length's first byte
_END, _ERROR = 254, 255  # a packet's first byte
_READ_BYTES = 1 << 18
_MOST_CELLS = 500_000  # a null is one byte here, and up to 16 once it is typed
_packet_start = struct.Struct("<IB").unpack_from


class Result:
    """The rows that follow a result's column definitions."""

    def __init__(self, read: Callable[[int], bytes], width: int, batch_bytes: int) -> None:
        self.warnings = 0  # known after the last row
        self._read = read
        self._width = width
        self._batch_bytes = batch_bytes
        self._most_rows = max(1, _MOST_CELLS // width)
        self._data = bytearray()
        self._ended = False

    def batches(self) -> Iterator[list[pa.Array]]:
        """Each column as binary."""
        while not self._ended:
            starts, end = self._gather()
            data, self._data = self._data, self._data[end:]
            if starts:
                yield _columns(pa.py_buffer(data), starts, self._width)

    def _gather(self) -> tuple["array[int]", int]:
        """Where a batch's packets start, and where the last of them ends."""
        data, starts, at, limit = self._data, array("q"), 0, self._batch_bytes
        held, add = len(data), starts.append
        for _ in range(self._most_rows):
            if at + _HEADER >= held:
                held = self._fill(at + _HEADER + 1)
            header, first = _packet_start(data, at)
            size = header & _FULL
            end = at + _HEADER + size
            if end > limit and starts:
                break
            if end > held:
                held = self._fill(end)
            if size == _FULL:
                add(at)
                return starts, self._joined(end)
            if first >= _END:
                self._finish(bytes(data[at + _HEADER : end]))
                break
            add(at)
            at = end
        return starts, at

    def _joined(self, end: int) -> int:
        """Cut the headers out of a row of several packets, and say where it ends."""
        size = _FULL
        while size == _FULL:
            self._fill(end + _HEADER)
            size = int.from_bytes(self._data[end : end + 3], "little")
            del self._data[end : end + _HEADER]
            end += size
            self._fill(end)
        return end

    def _finish(self, packet: bytes) -> None:
        if packet[0] == _ERROR:
            raise_mysql_exception(packet)
        self.warnings = int.from_bytes(packet[1:3], "little")
        self._ended = True

    def _fill(self, size: int) -> int:
        while len(self._data) < size:
            try:
                more = self._read(_READ_BYTES)
            except OSError as error:
                raise _lost(str(error)) from None
            if not more:
                raise _lost("the connection was closed")
            self._data += more
        return len(self._data)


def _lost(how: str) -> OperationalError:
    return OperationalError(CR.CR_SERVER_LOST, f"Lost connection during a query ({how})")


def _columns(data: pa.Buffer, starts: "array[int]", width: int) -> list[pa.Array]:
    count = len(starts)
    octets = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    packets = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(starts)])
    limits = pa.concat_arrays([packets[1:], pa.repeat(number(data.size), 1)])
    at, columns = pc.add(packets, number(_HEADER)), []
    try:
        for _ in range(width):
            start, at, is_null = _values_at(octets, at)
            if pc.greater(at, limits).true_count:
                raise IndexError
            columns.append(spans(data, start, at, is_null))
    except IndexError:
        raise _lost("a row is damaged") from None
    return columns


def spans(data: pa.Buffer, start: pa.Array, end: pa.Array, is_null: pa.Array | None) -> pa.Array:
    """These parts of the data, which must rise, as binary."""
    # As 32-bit offsets, these pairs mark each value and the gap that follows it.
    pairs = pc.add(start, pc.shift_left(end, number(32)))
    both = pa.Array.from_buffers(pa.binary(), 2 * len(start) - 1, [None, pairs.buffers()[1], data])
    evens = pc.cumulative_sum(pa.repeat(number(2), len(start)), start=number(-2))
    return both.take(evens if is_null is None else pc.if_else(is_null, number(None), evens))


def _values_at(octets: pa.Array, at: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array | None]:
    """Where the values whose lengths are at these places start and end, and which are null."""
    length = first = octets.take(at).cast(pa.int64())
    start, is_null = pc.add(at, number(1)), None
    highest = pc.max(first).as_py()
    if highest >= _NULL:
        is_null = pc.equal(first, number(_NULL))
        length = pc.if_else(pc.less(first, number(_NULL)), first, number(0))
    # No value reaches 4 GB, so the last four of eight bytes are not read.
    for place, marker in enumerate((_TWO_BYTES, _TWO_BYTES, _THREE_BYTES, _EIGHT_BYTES)):
        if highest < marker:
            break
        goes_on = pc.greater_equal(first, number(marker)).cast(pa.int64())
        octet = pc.multiply(octets.take(pc.add(at, pc.multiply(goes_on, place + 1))), goes_on)
        length = pc.add(length, pc.shift_left(octet, number(8 * place)))
        start = pc.add(start, pc.multiply(goes_on, 5 if marker == _EIGHT_BYTES else 1))
    return start, pc.add(start, length), is_null


def number(value: int | None) -> pa.Scalar:
    return pa.scalar(value, pa.int64())
