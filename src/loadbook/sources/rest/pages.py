"""Find the rows in one response, and what it says about the pages that follow."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import filterfalse
from typing import Any

import httpx

from loadbook.errors import LoadbookError, PassingError, suggest
from loadbook.model.feed import NEEDS_PAGING
from loadbook.network.wire import Answer
from loadbook.sources.json.values import MISSING, Number, Record, as_record, as_text, find, paths
from loadbook.spec.endpoints import Paging

_USUAL_RECORDS = ("items", "data", "results", "records", "rows", "value")
_USUAL_ERRORS = ("error", "errors")
_USUAL_MORE = ("hasMore", "has_more", "more", "hasNext", "has_next")
_USUAL_NEXT = ("next", "next_url", "nextLink", "@odata.nextLink", "links.next", "paging.next")
_USUAL_ADDRESSES = ("href", "url", "uri")
_LIKE_NEXT = re.compile(r"next([_.-]?(page|ur[li]|link|href|cursor|token|offset))*$", re.IGNORECASE)
_LIKE_TOTAL = re.compile(
    r"((meta|metadata|page|paging|pagination|@odata)\.)?"
    r"(count|total_?(count|results|records|items|rows|elements|size)?)",
    re.IGNORECASE,
)
_SLIP = 0.85  # how alike two paths are when one is a slip for the other


@dataclass(frozen=True)
class Page:
    records: list[Record]
    url: httpx.URL
    date: datetime
    more: bool | None = None
    total: int | None = None
    next: str | None = None  # a cursor or a link
    blank: bool = False  # the answer had no fields at all
    null_rows: bool = False  # null stood in place of the list


@dataclass(frozen=True)
class Envelope:
    """How an endpoint wraps its rows."""

    records: str | None
    paging: Paging
    is_column: Callable[[str], bool] | None = None  # the other fields of a record are packaging
    must_count: bool = True  # a style's own `total` may be absent

    def open(self, document: Any, answer: Answer, label: str, *, first: bool) -> Page:
        more, total = self._more(document), self._total(document, answer)
        link = None if more is False else self._next(document, answer, label)
        records = self._records(document, label, may_lack=total == 0 or more is False)
        if self.is_column and (
            packaging := set(filterfalse(self.is_column, set().union(*records)))
        ):
            records = [{k: v for k, v in one.items() if k not in packaging} for one in records]
        if first and records:
            self._check_paths(document, label, total)
            if self.paging.type in (None, "link") and not (link or more is not None or total):
                self._check_whole(document, answer, label, len(records))
        blank = document in (None, {})
        null_rows = find(document, self.records or _usual_records(document) or "") is None
        return Page(records, answer.url, answer.date, more, total, link, blank, null_rows)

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

    def _next(self, document: Any, answer: Answer, label: str) -> str | None:
        if self.paging.next:
            value = _address(find(document, self.paging.next))
            if value is True or (value and isinstance(value, list | dict)):
                raise LoadbookError(
                    f"`paging.next` is {self.paging.next!r}, but what {label} has there is neither "
                    "text nor a number. Give the dotted path to the cursor or link itself."
                )
            return (as_text(value) or None) if isinstance(value, Number | str) else None
        if answer.next_link or self.records == ".":
            return answer.next_link
        links = (_address(find(document, path)) for path in _USUAL_NEXT)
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
            others = [path for path, _ in self._facts(document)]
            near = difflib.get_close_matches(paging.next, others, cutoff=_SLIP)
            if near or any("next" in path.lower() for path in others):
                missing.append(("next", paging.next))
        for field, path in missing:
            raise LoadbookError(
                f"`paging.{field}` is {path!r}, but the answer from {label} has no such value. "
                + suggest(path, known)
            )

    def _check_whole(self, document: Any, answer: Answer, label: str, rows: int) -> None:
        """A first page must not pass for all of the rows while it shows that there are more."""
        if self.paging.next:
            return
        header = ("X-Total-Count", answer.headers.get("x-total-count", ""))
        for name, text in (header, *self._facts(document)):
            counts = name == header[0] or _LIKE_TOTAL.fullmatch(name)
            if _LIKE_NEXT.search(name) or (counts and text.isdecimal() and float(text) > rows):
                raise LoadbookError(
                    f"{label} sent {rows:,} rows, and its {name!r} says that it has more pages. "
                    f"{NEEDS_PAGING}, of type offset, page, cursor or link, with any "
                    "`next`; or `paging: none` if the first answer is all that you want."
                )

    def _facts(self, document: Any) -> Iterator[tuple[str, str]]:
        """What the answer says beside its rows, but for the usual ways to say nothing."""
        for path, value in paths(document if self.records != "." else None):
            text = as_text(value) if isinstance(value, Number | str) else None
            if text and text not in ("0", "-1") and not path.startswith(f"{self.records}."):
                yield path, text


def _address(value: Any) -> Any:
    """A link may be an object, as in HAL."""
    if not isinstance(value, dict):
        return value
    held = (value[name] for name in _USUAL_ADDRESSES if name in value)
    return next(held, value if any(value.values()) else None)


def _lists(document: Any) -> list[str]:
    return [path for path, value in paths(document) if value and isinstance(value, list)]


def _usual_records(document: Any) -> str | None:
    usual = [name for name in _USUAL_RECORDS if isinstance(find(document, name), list)]
    usual = usual or [name for name in _USUAL_RECORDS[:1] if find(document, name) is None]
    return usual[0] if len(usual) == 1 else None
