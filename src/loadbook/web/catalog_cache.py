"""Keeps catalog versions in memory, since every request for a page needs one."""

import threading
from collections.abc import Callable

from loadbook.control.catalog import Catalog
from loadbook.control.store import Control
from loadbook.spec.project import Specs

_KEPT = 4


class SpecsCache:
    """The specs that were last read, by their digest. Any thread may use it."""

    def __init__(self) -> None:
        self._specs: dict[str, Specs] = {}
        self._lock = threading.Lock()

    def get(self, digest: str, read: Callable[[], Specs]) -> Specs:
        with self._lock:
            specs = self._specs.pop(digest) if digest in self._specs else read()
            self._specs[digest] = specs  # the last in is the last to go
            if len(self._specs) > _KEPT:
                del self._specs[next(iter(self._specs))]
            return specs


class CachedCatalog(Catalog):
    """Reads a version once, since it never changes. `is_edited` still looks every time."""

    def __init__(self, control: Control, cache: SpecsCache) -> None:
        super().__init__(control.database, control.scope)
        self._cache = cache

    def read(self, version: int) -> Specs:
        with self._database.glance() as db:
            digest = self._stored(db, "digest", version)
        read = super().read
        return self._cache.get(digest, lambda: read(version)) if digest else read(version)
