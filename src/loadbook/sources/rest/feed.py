"""A REST API as a feed."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice

from loadbook.errors import LoadbookError
from loadbook.model.access import Access
from loadbook.model.attempt import Unsupervised
from loadbook.model.cancel import Cancel
from loadbook.model.feed import Ask, Delivery
from loadbook.model.source import Chunk, Description
from loadbook.sources.json.spool import Spool, SpoolSlice
from loadbook.sources.json.values import Record
from loadbook.sources.rest.catalogs import Resource, adf_resources, odata_resources
from loadbook.sources.rest.client import Client, Errand, Refusal
from loadbook.sources.rest.columns import describe, settle_columns
from loadbook.sources.rest.fetching import Fetching
from loadbook.sources.rest.parents import NO_PARENT, Family, each_parent
from loadbook.sources.rest.pool import Pool
from loadbook.sources.rest.pull import Order, ParentGone, Pull
from loadbook.sources.rest.questions import Questions
from loadbook.sources.rest.styles import STYLES
from loadbook.spec.connections import RestConnection

_SAMPLED_PARENTS = 5


class RestFeed:
    def __init__(self, connection: RestConnection, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._lock = threading.Lock()
        self._opened: Client | None = None
        self._catalogs: dict[str, dict[str, Resource]] = {}

    def discover(self, schema: str | None = None) -> list[Description]:
        """`schema` is a path under `base_url`, for an API that has a catalog for each module."""
        if self._connection.style is None:
            raise LoadbookError(
                f"Connection {self._access.name!r} has no `style`, so nothing lists its endpoints. "
                f"Add each with `loadbook add {self._access.name} PATH`, or as a row."
            )
        return [one.table for one in self._catalog((schema or "").strip("/"), Cancel()).values()]

    def sample(self, ask: Ask) -> Description | None:
        questions = Questions(ask, self._connection)
        resource = self._resource(questions)
        if resource:
            resource.check(ask.load)
        spool = Spool(ask.scratch, list(questions.known.values()), questions.whole_objects)
        rows = self._first_rows(questions)
        spool.add(rows)
        columns, absent = settle_columns(ask.load, spool)
        if resource:
            seen = {name for column in columns for name in (column.name, column.keys[0])}
            stated = (
                *(one.name for one in resource.table.columns),
                *questions.endpoint.placeholders,
            )
            absent = [name for name in dict.fromkeys(stated) if name not in seen]
        elif not columns:
            return None
        endpoint, unpaged = questions.endpoint, questions.envelope.paging.type in (None, "none")
        is_all = unpaged and not (endpoint.parent or endpoint.since)
        table = describe(ask.load, columns, absent)
        return replace(table, estimated_rows=len(rows)) if is_all else table

    @contextmanager
    def fetch(self, ask: Ask) -> Iterator[Delivery]:
        yield Fetching(self._client, Questions(ask, self._connection)).deliver()

    def read(self, piece: SpoolSlice, cancel: Cancel) -> Iterator[Chunk]:
        return (Chunk(batch) for batch in piece.batches())

    def close(self) -> None:
        with self._lock:
            if self._opened:
                self._opened.close()
            self._opened = None

    @property
    def _client(self) -> Client:
        with self._lock:
            headers = STYLES[self._connection.style].headers
            self._opened = self._opened or Client(self._connection, self._access, headers)
            return self._opened

    def _first_rows(self, questions: Questions) -> list[Record]:
        ask, parents = questions.ask, [NO_PARENT]
        if questions.endpoint.parent:
            family = Family.read(ask, questions.endpoint.placeholders, None)
            parents = list(islice(each_parent(family.changed), _SAMPLED_PARENTS))
        span = questions.spans(everything=True)[-1]
        with closing(Pool(ask.scratch / "sample.sqlite")) as pool:
            pull = Pull(self._client, questions, pool)
            for parent in parents:
                with suppress(ParentGone):
                    if rows := next(pull.walk(Order(parent, span), ask.cancel).pages()).records:
                        return rows
        return []

    def _resource(self, questions: Questions) -> Resource | None:
        """None where the API does not describe this path: a sample page is then all there is."""
        path, style = questions.endpoint.path.partition("?")[0].strip("/"), self._connection.style
        if style is None or "{" in path:
            return None
        folder, _, name = path.rpartition("/")
        try:
            found = self._catalog(folder if style == "odata" else path, questions.ask.cancel)
        except Refusal:
            return None
        if style == "oracle_adf" and len(found) == 1:
            return next(iter(found.values()))
        return found.get(name)

    def _catalog(self, path: str, cancel: Cancel) -> dict[str, Resource]:
        if path not in self._catalogs:
            is_odata = self._connection.style == "odata"
            label = f"{path}/{'$metadata' if is_odata else 'describe'}".lstrip("/")
            read = odata_resources if is_odata else adf_resources
            self._catalogs[path] = read(self._client, path, Errand(label, cancel, Unsupervised()))
        return self._catalogs[path]
