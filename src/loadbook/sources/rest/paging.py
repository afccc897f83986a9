"""Walk an endpoint's pages once, from the first to the last. No server can make the walk loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import httpx

from loadbook.errors import LoadbookError, PassingError
from loadbook.model.feed import NEEDS_PAGING
from loadbook.sources.rest import urls
from loadbook.sources.rest.client import Refusal
from loadbook.sources.rest.pages import Page
from loadbook.spec.endpoints import Paging

_ECHOES = 3  # the same page again this often in a row is no accident of order
_PAST_THE_END = (404, 416)  # some servers have no empty page
_NULL_PAGES = 10  # in a row: a server may go on giving tokens past its last row

Fetch = Callable[[httpx.URL, bool], Page]  # the address, and whether it is the first page


class Stuck(LoadbookError):
    """The API gives the same page whatever is asked for."""


@dataclass(frozen=True)
class Walk:
    paging: Paging
    url: httpx.URL
    size: int | None
    fetch: Fetch
    label: str

    def pages(self) -> Iterator[Page]:
        if self.paging.type in ("offset", "page"):
            return self._without_echoes(self._as_promised(self._by_position()))
        if self.paging.type in ("cursor", "link"):
            return self._as_promised(self._by_token())
        return self._single()

    def _as_promised(self, pages: Iterator[Page]) -> Iterator[Page]:
        promised = False
        for page in pages:
            if promised and page.blank:
                raise PassingError(
                    f"{self.label} said that it has more rows, and then sent a blank answer. "
                    "Nothing was committed. Run again; if it goes on, check the API."
                )
            promised = bool(page.more)
            yield page

    def _single(self) -> Iterator[Page]:
        page = self.fetch(self.url, True)
        if self.paging.type is None and (page.more or page.next):
            raise LoadbookError(
                f"{self.label} says that it has more pages. {NEEDS_PAGING}, of type "
                "offset, page, cursor or link; or `paging: none` to read only the first."
            )
        yield page

    def _by_position(self) -> Iterator[Page]:
        paging, size = self.paging, self.size
        by_offset = paging.type == "offset"
        start = int(paging.start or (0 if by_offset else 1))
        received = pages = 0
        fullest, linked, looks_last = size or 0, False, False
        while True:
            position = start + (received if by_offset else pages)
            asked = [(paging.param or str(paging.type), str(position))]
            try:
                page = self._ask(asked, size, not pages)
            except Refusal as refusal:
                if looks_last and refusal.status in _PAST_THE_END:
                    return
                raise
            count = len(page.records)
            looks_last = (count < fullest or linked) and not (page.more or page.next)
            fullest, linked = max(fullest if pages else 0, count), linked or bool(page.next)
            received, pages = received + count, pages + 1
            if page.more and not count:
                raise PassingError(
                    f"{self.label} says that it has more rows after {received:,}, but sent none. "
                    "Nothing was committed. Run again; if it goes on, check `paging`."
                )
            # A full first page may be all that `total` counts, so it takes one more to tell.
            counted = (
                received == page.total and not paging.estimate and (pages > 1 or count != size)
            )
            yield page
            if not count or page.more is False or (counted and not page.more):
                return
            if not by_offset and pages == 1 and size and count < size:
                size = count  # a server that caps the size may still number pages by ours

    def _without_echoes(self, pages: Iterator[Page]) -> Iterator[Page]:
        """Past the end, some servers repeat the last page. Others ignore the position."""
        last: Page | None = None
        echoes = different = 0
        for page in pages:
            if last and page.records == last.records:
                if (echoes := echoes + 1) < _ECHOES:
                    continue
                if different > 1 and not page.more:
                    return
                raise self._stuck()
            if last and echoes:
                yield from [last] * echoes
            last, echoes, different = page, 0, different + 1
            yield page
        if last and echoes:
            if different == 1:
                raise self._stuck()
            yield from [last] * echoes

    def _by_token(self) -> Iterator[Page]:
        paging = self.paging
        param = paging.param or "cursor"
        sent = paging.start
        page = self._ask([(param, sent)] if sent else [], self.size, True)
        # Brent's method finds a cycle of any length with one remembered token.
        landmark, steps, stride = None, 0, 1
        received = null_pages = 0
        while True:
            yield page
            received += len(page.records)
            null_pages = null_pages + 1 if page.null_rows and not page.more else 0
            counted = received == page.total and not (page.records or page.more or paging.estimate)
            if page.more is False or not page.next or counted or null_pages == _NULL_PAGES:
                break
            if page.next in (sent, landmark):
                if page.more or (page.records and page.total is None):
                    raise LoadbookError(
                        f"{self.label} gave the same next {paging.type} again, so its pages would "
                        "never end. Check `paging`: `param` names what sends a cursor, and `more` "
                        "or `total` tells the last page."
                    )
                return
            sent = page.next
            if (steps := steps + 1) == stride:
                landmark, steps, stride = sent, 0, stride * 2
            if paging.type == "link":
                page = self.fetch(urls.followed(page.url, sent, "next link"), False)
            else:
                page = self._ask([(param, sent)], self.size, False)
        if page.more:
            raise LoadbookError(
                f"{self.label} says that it has more rows, but gives no next {paging.type}. "
                "Check `paging.next`."
            )

    def _ask(self, position: urls.Params, size: int | None, first: bool) -> Page:
        sized = [(self.paging.size_param or "limit", str(size))] if size else []
        return self.fetch(urls.with_params(self.url, [*position, *sized]), first)

    def _stuck(self) -> Stuck:
        param = self.paging.param or self.paging.type
        return Stuck(
            f"{self.label} gives the same page whatever `{param}` is. Name the parameter that it "
            "pages by in `paging: {param: NAME}`, or write `paging: none` if it has one page."
        )
