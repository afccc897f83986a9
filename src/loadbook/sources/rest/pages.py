"""Find the rows in one response, and what it says about the pages that follow."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from loadbook.errors import LoadbookError, PassingError, suggest
from loadbook.sources.json.values import MISSING, Number, Record, as_record, as_text, find, paths
from loadbook.sources.rest.wire import Answer
from loadbook.spec.endpoints import Paging

_USUAL_RECORDS = ("items", "data", "results", "records", "rows", "value")
_USUAL_ERRORS = ("error", "errors")
_USUAL_MORE = ("hasMore", "has_more", "more")
_USUAL_NEXT = ("next", "next_url", "nextLink", "@odata.nextLink", "links.next", "paging.next")
_USUAL_CURSORS = ("next_cursor", "nextCursor", "nextPageToken", "next_page", "nextPage")


@dataclass(frozen=True)
class Page:
    records: list[Record]
    url: httpx.URL
    date: datetime
    more: bool | None = None
    total: int | None = None
    next: str | None = None  # a cursor or a link


@dataclass(frozen=True)
class Envelope:
    """How an endpoint wraps its rows."""

    records: str | None
    paging: Paging
    is_column: Callable[[str], bool] | None = None  # the other fields of a record are packaging
    must_count: bool = True  # a style's own `total` may be absent

    def open(self, document: Any, answer: Answer, label: str, *, first: bool) -> Page:
        more, total = self._more(document), self._total(document, answer)
        link = self._next(document, answer)
        records = self._records(document, label, may_lack=total == 0 or more is False)
        if self.is_column:
            records = [{k: v for k, v in one.items() if self.is_column(k)} for one in records]
        if first and records:
            self._check_paths(document, label, total)
        return Page(records, answer.url, answer.date, more, total, link)

    def _records(self, document: Any, label: str, *, may_lack: bool) -> list[Record]:
        found = document
        if self.records != "." and document and not isinstance(document, list):
            path = self.records or _usual_records(document)
            found = find(document, path) if path else MISSING
        elif not document:
            return []
        if not found and isinstance(document, dict) and any(map(document.get, _USUAL_ERRORS)):
            raise PassingError(
                f"{label} answered with success, but with an error in place of rows. Nothing was "
                "committed. Check the API, and the endpoint's `params`."
            )
        if found in (None, {}) or (found is MISSING and may_lack and not _lists(document)):
            return []
        if isinstance(found, list | dict):
            return [as_record(item) for item in (found if isinstance(found, list) else [found])]
        lists = _lists(document)
        what = f"no list at {self.records!r}" if self.records else "no obvious list of rows"
        fields = ", ".join(list(document)[:12]) if isinstance(document, dict) else "none"
        hint = f"It has lists at: {', '.join(lists[:8])}" if lists else f"Its fields: {fields}"
        raise LoadbookError(
            f"The answer from {label} has {what}. {hint}. Set the endpoint's `records` to the "
            'dotted path of the rows, or to "." if the whole answer is one row.'
        )

    def _more(self, document: Any) -> bool | None:
        if not self.paging.more:
            flags = (find(document, path) for path in _USUAL_MORE if self.records != ".")
            return next((flag for flag in flags if isinstance(flag, bool)), None)
        flag = find(document, self.paging.more)
        if flag is MISSING:
            return None
        return (as_text(flag) or "").lower() not in ("", "false", "0", "n", "no")

    def _total(self, document: Any, answer: Answer) -> int | None:
        if not (path := self.paging.total):
            return None
        value = find(document, path)
        if value is MISSING and path.isascii():
            value = answer.headers.get(path)
        text = as_text(value) if isinstance(value, Number | str) else None
        digits = (text or "").removesuffix(".0")
        return int(digits) if digits.isdecimal() and len(digits) < 20 else None

    def _next(self, document: Any, answer: Answer) -> str | None:
        if self.paging.next:
            value = find(document, self.paging.next)
            return (as_text(value) or None) if isinstance(value, Number | str) else None
        if answer.next_link or self.records == ".":
            return answer.next_link
        usual = (*_USUAL_NEXT, *(() if self.paging.type else _USUAL_CURSORS))
        links = (find(document, path) for path in usual)
        return next((as_text(one) for one in links if one and isinstance(one, Number | str)), None)

    def _check_paths(self, document: Any, label: str, total: int | None) -> None:
        """A mistyped path must not pass for the last page."""
        paging = self.paging
        known = [path for path, value in paths(document) if not isinstance(value, list | dict)]
        missing = []
        if paging.total and total is None and self.must_count:
            missing.append(("total", paging.total))
        if paging.more and find(document, paging.more) is MISSING:
            missing.append(("more", paging.more))
        # The last page may rightly lack `next`, so only a near miss shows a slip.
        if paging.next and find(document, paging.next) is MISSING:
            others = (path for path, value in paths(document) if value and isinstance(value, str))
            if any("next" in path.lower() for path in others):
                missing.append(("next", paging.next))
        for field, path in missing:
            raise LoadbookError(
                f"`paging.{field}` is {path!r}, but the answer from {label} has no such value. "
                + suggest(path, known)
            )


def _lists(document: Any) -> list[str]:
    return [path for path, value in paths(document) if value and isinstance(value, list)]


def _usual_records(document: Any) -> str | None:
    usual = [name for name in _USUAL_RECORDS if isinstance(find(document, name), list)]
    usual = usual or [name for name in _USUAL_RECORDS[:1] if find(document, name) is None]
    return usual[0] if len(usual) == 1 else None
