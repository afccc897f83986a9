"""Ask the server for its binary log, as a replica does, and check each event that it sends."""

import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import pyarrow as pa
from pymysql.constants import CR
from pymysql.err import OperationalError, raise_mysql_exception

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.sources.changes.mysql.places import FIRST_OFFSET, Place
from loadbook.sources.sql.mysql_session import MysqlSession
from loadbook.sources.sql.pool import interruptible

QUERY, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT = 2, 4, 15, 16, 18, 19, 26
XA_PREPARE, PARTIAL_UPDATE, PAYLOAD, MARIADB_GTID, COMPRESSED_QUERY = 38, 39, 40, 162, 165
MYSQL_GTIDS = (33, 34)
BEGINNINGS = frozenset((*MYSQL_GTIDS, 42, MARIADB_GTID))

Event = tuple[int, int, int, int, bytes]  # kind, where it ends, Unix seconds, flags, body

_HEADER = struct.Struct("<IBIIIH")
_BODY = 1 + _HEADER.size  # a packet starts with a byte of status
_FULL_PACKET = 0xFFFFFF
_MADE_UP = 0x20  # a flag: the event is in no file
_DUMP, _DO_NOT_WAIT = 0x12, 1
_WRAP = 0xFFFFFFFF
_RESIDUE = 0x2144DF1C  # the CRC-32 of anything that ends with its own
_CAN_READ = (
    "SET @master_binlog_checksum = @@global.binlog_checksum,"
    " @source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
)
_TRIES, _PAUSE_SECONDS = 20, 0.1
_ZSTD, _UNCOMPRESSED = 0, 255


class Dump:
    """Never holds a server id, so it cannot push a replica, or another run, off the server."""

    def __init__(self, connect: Callable[[], MysqlSession], cancel: Cancel) -> None:
        self._connect = connect
        self._cancel = cancel
        self.begun: dict[str, int] = {}  # of each file that was met

    def stamped(self, place: Place) -> Place:
        if place.file not in self.begun:
            with closing(self._sent(Place(place.file, FIRST_OFFSET))) as events:
                next(events, None)
        return Place(place.file, place.offset, self.begun.get(place.file, 0))

    def events(self, start: Place, end: Place) -> Generator[Event, None, None]:
        """MySQL names its end before it has synced it, and sends only what it has synced."""
        last = end.at
        if start.at >= last:
            return
        # A request has 32 bits for its offset.
        place = start if start.offset <= _WRAP else Place(start.file, FIRST_OFFSET)
        reached = place.at
        for _ in range(_TRIES):
            with closing(self._sent(place)) as events:
                for event in events:
                    if event[1] > last:
                        return
                    yield event
                    reached = event[1]
                    if reached == last:
                        return
            place = start.moved(reached)
            self._cancel.sleep(_PAUSE_SECONDS)
        raise PassingError(f"The server stopped sending its binary log at {place}. Try again.")

    def _sent(self, start: Place) -> Generator[Event, None, None]:
        with closing(self._connect()) as session, interruptible(session, self._cancel):
            session.rows(_CAN_READ)
            request = struct.pack("<IHI", start.offset, _DO_NOT_WAIT, 0) + start.file.encode()
            yield from self._checked(_packets(session.command(_DUMP, request)), start)

    def _checked(self, packets: Iterator[bytes], start: Place) -> Iterator[Event]:
        file, at, header, stop = start.file, start.at, _HEADER.unpack_from, None
        for packet in packets:
            seconds, kind, _, size, ends, flags = header(packet, 1)
            if kind == ROTATE:
                if flags & _MADE_UP:  # one comes before each file
                    named = packet[_BODY + 8 : -4 if zlib.crc32(packet[1:]) == _RESIDUE else None]
                    if named.decode() != file:
                        file = named.decode()
                        at = Place(file, FIRST_OFFSET).at
                    continue
            elif kind == FORMAT:
                stop = -4 if packet[-5] == 1 else None
                self.begun[file] = seconds
            elif size + 1 != len(packet) or (stop and zlib.crc32(packet[1:]) != _RESIDUE):
                raise LoadbookError(
                    f"The binary log is damaged after {start.moved(at)}: an event fails its "
                    "checksum. Run again; if it stays, `loadbook reset` these loads."
                )
            if ends and not flags & _MADE_UP:  # newer MariaDB gives none inside a transaction
                at += (ends - at) & _WRAP
            yield kind, at, seconds, flags, packet[_BODY:stop]


def _packets(read: Callable[[int], bytes]) -> Iterator[bytes]:
    parts: list[bytes] = []
    while True:
        try:
            header = read(4)
            size = int.from_bytes(header[:3], "little")
            packet = read(size)
        except OSError:
            header = b""
        if len(header) < 4 or len(packet) < size:
            raise OperationalError(CR.CR_SERVER_LOST, "Lost connection while reading the log")
        if parts or size == _FULL_PACKET:
            parts.append(packet)
            if size == _FULL_PACKET:
                continue
            packet, parts = b"".join(parts), []
        if packet[0] == 0xFF:
            raise_mysql_exception(packet)
        if packet[0]:
            return
        yield packet


def packed_number(data: bytes, at: int) -> tuple[int, int]:
    """A number of 1, 3, 4 or 9 bytes, and where it ends."""
    if data[at] < 251:
        return data[at], at + 1
    end = at + {252: 3, 253: 4, 254: 9}[data[at]]
    return int.from_bytes(data[at + 1 : end], "little"), end


def inflated(data: bytes) -> bytes:
    """MariaDB's compression: a byte that says how long the length is, the length, and zlib."""
    return zlib.decompress(data[1 + (data[0] & 7) :], -15 if data[0] & 8 else 15)


def payload_events(body: bytes, at: int) -> Iterator[Event]:
    """The events of a transaction that MySQL compressed, inflated one at a time."""
    fields, index = {}, 0
    while body[index]:
        size, start = packed_number(body, index + 1)
        fields[body[index]], index = packed_number(body, start)[0], start + size
    stream = pa.BufferReader(pa.py_buffer(body)[index + 1 :])
    method = fields.get(2, _UNCOMPRESSED)
    if method == _ZSTD:
        stream = pa.BufferedInputStream(pa.CompressedInputStream(stream, "zstd"), 1 << 16)
    elif method != _UNCOMPRESSED:
        raise LoadbookError(
            "The binary log is compressed by a method that loadbook does not know. Run `SET PERSIST"
            " binlog_transaction_compression = OFF;` and `loadbook reset` these loads."
        )
    while header := stream.read(_HEADER.size):
        seconds, kind, _, size, _, flags = _HEADER.unpack(header)
        yield kind, at, seconds, flags, stream.read(size - _HEADER.size)
