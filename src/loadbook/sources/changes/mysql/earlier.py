"""Find the rows of an XA transaction that was prepared before a pass's start."""

from collections.abc import Callable, Mapping
from contextlib import closing

from loadbook.sources.changes.mysql.events import Dump
from loadbook.sources.changes.mysql.places import FIRST_OFFSET, Place
from loadbook.sources.changes.mysql.sorting import Prepared, Sorter, Xid


class Earlier:
    """Reads back a file at a time, and none twice."""

    def __init__(
        self, dump: Dump, files: Mapping[str, int], start: Place, sorter: Callable[[], Sorter]
    ) -> None:
        self._dump, self._sorter = dump, sorter
        ends = (Place(file, size) for file, size in files.items())
        self._unread = [*(end for end in ends if end.at < Place(start.file, 0).at), start]
        self._found: dict[Xid, Prepared] = {}

    def prepared(self, xid: Xid) -> Prepared | None:
        while xid not in self._found and self._unread:
            end = self._unread.pop()
            sorter = self._sorter()
            with closing(self._dump.events(Place(end.file, FIRST_OFFSET), end)) as events:
                sorter.sort(events)
            self._found = sorter.prepared | self._found
        return self._found.pop(xid, None)
