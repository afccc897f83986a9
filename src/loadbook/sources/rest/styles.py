"""What each family of APIs takes for granted: its envelope, and how to filter and sort."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import ClassVar

from loadbook.errors import LoadbookError
from loadbook.sources.rest.pages import Envelope
from loadbook.sources.rest.stamps import Calendar, Stamp
from loadbook.sources.rest.urls import Params
from loadbook.spec.endpoints import Endpoint, Paging, Since


@dataclass(frozen=True)
class Span:
    """The watermarks that one part of a read asks for."""

    low: Stamp
    high: Stamp | None = None  # excluded
    column: int = 0  # which of the watermark's columns, where each has a parameter of its own
    first: bool = True
    last: bool = True


@dataclass(frozen=True)
class Question:
    """The facts from which a style builds a query."""

    since: Since
    calendar: Calendar
    watermark: Sequence[str]
    keys: Sequence[str]
    params: Params  # the user's own, which win
    finder: str | None = None
    span: Span | None = None
    only_columns: Sequence[str] = field(default=())


class Style:
    """An API of no known family: the spec says everything."""

    headers: ClassVar[Mapping[str, str]] = {}
    records: ClassVar[str | None] = None
    paging: ClassVar[Mapping[str | None, Mapping[str, object]]] = {}  # by type; the first is usual
    spelling = "TZ"
    filters_by_column = False

    def envelope(self, endpoint: Endpoint) -> Envelope:
        own = endpoint.paging.model_dump(exclude_none=True) if endpoint.paging else {}
        kind = own.get("type") or next(iter(self.paging), None)
        usual = dict(self.paging.get(kind, {}))
        if "total" in own:
            usual.pop("estimate", None)
        paging = Paging.model_construct(**{**usual, **own, "type": kind})
        return Envelope(endpoint.records or self.records, paging, self.is_column, "total" in own)

    def is_column(self, name: str) -> bool:
        return True

    def query(self, question: Question) -> Params:
        return [*question.params, *self._range(question)]

    def _range(self, question: Question) -> Params:
        since, span, calendar = question.since, question.span, question.calendar
        if span is None or not since.param:
            return []
        bounds = [(since.param[span.column], calendar.spell(calendar.before(span.low)))]
        if since.until and span.high is not None:
            bounds.append((since.until, calendar.spell(span.high)))
        return bounds


class _Expressive(Style):
    """A family with a filter language."""

    filters_by_column = True
    filter_param: ClassVar[str]
    words: ClassVar[tuple[str, str, str]]  # at least, less than, is null

    def query(self, question: Question) -> Params:
        own = dict(question.params)
        params = [pair for pair in self._usual(question) if pair[0] not in own]
        params += [pair for pair in question.params if pair[0] != self.filter_param]
        conditions = [value for name, value in question.params if name == self.filter_param]
        if question.span and not question.since.param:
            conditions.append(self._condition(question, question.span))
        if len(conditions) > 1:
            conditions = [f"({condition})" for condition in conditions]
        filters = [(self.filter_param, " and ".join(conditions))] if conditions else []
        return [*params, *filters, *self._range(question)]

    def _condition(self, question: Question, span: Span) -> str:
        """The first column that is not null is in the span. Undated rows go with the last span."""
        at_least, less_than, is_null = self.words
        ways: list[list[str]] = []
        nulls: list[str] = []
        for column in question.watermark:
            within = [f"{column} {at_least} {self._literal(span.low, question.calendar)}"]
            if span.high is not None and not span.last:
                within.append(f"{column} {less_than} {self._literal(span.high, question.calendar)}")
            ways.append([*nulls, *within])
            nulls.append(f"{column} {is_null}")
        ways += [nulls] if span.last else []
        return " or ".join(f"({' and '.join(way)})" if len(way) > 1 else way[0] for way in ways)

    def _literal(self, stamp: Stamp, calendar: Calendar) -> str:
        text = calendar.spell(stamp)
        return text if isinstance(stamp, Decimal) else "'" + text.replace("'", "''") + "'"

    def _usual(self, question: Question) -> Params:
        raise NotImplementedError


class OracleAdf(_Expressive):
    headers: ClassVar = {"REST-Framework-Version": "4"}  # for SQL-like filters and JSON errors
    records = "items"
    paging: ClassVar = {"offset": {"size": 500, "total": "totalResults", "estimate": True}}
    spelling = "T+00:00"
    filter_param = "q"
    words = (">=", "<", "is null")

    def is_column(self, name: str) -> bool:
        return name not in ("links", "@context")

    def _usual(self, question: Question) -> Params:
        # The estimate proves nothing, but a change in it shows that rows have shifted.
        params = [("onlyData", "true"), ("totalResults", "true")]
        if question.keys:
            params.append(("orderBy", ",".join(f"{key}:asc" for key in question.keys)))
        if question.only_columns:
            params.append(("fields", ",".join(question.only_columns)))
        return params + ([("finder", question.finder)] if question.finder else [])

    def _range(self, question: Question) -> Params:
        bounds = super()._range(question)
        if not (bounds and question.since.finder):
            return bounds
        variables = ",".join(f"{name}={value}" for name, value in bounds)
        return [("finder", f"{question.since.finder};{variables}")]


class OData(_Expressive):
    headers: ClassVar = {"OData-MaxVersion": "4.0"}  # 4.01 spells `@odata.nextLink` as `@nextLink`
    records = "value"
    paging: ClassVar = {
        "link": {"next": "@odata.nextLink", "total": "@odata.count"},
        "offset": {"param": "$skip", "size_param": "$top", "size": 1000, "total": "@odata.count"},
    }
    filter_param = "$filter"
    words = ("ge", "lt", "eq null")

    def envelope(self, endpoint: Endpoint) -> Envelope:
        paging = endpoint.paging
        if paging and paging.size and not paging.type:  # beside links, $top would end the read
            by_offset = paging.model_copy(update={"type": "offset"})
            endpoint = endpoint.model_copy(update={"paging": by_offset})
        return super().envelope(endpoint)

    def is_column(self, name: str) -> bool:
        return "@" not in name

    def _usual(self, question: Question) -> Params:
        params = [("$count", "true")]
        if question.keys:
            params.append(("$orderby", ",".join(question.keys)))
        if question.only_columns:
            params.append(("$select", ",".join(question.only_columns)))
        return params

    def _literal(self, stamp: Stamp, calendar: Calendar) -> str:
        if isinstance(stamp, datetime):
            return calendar.spell(stamp)
        return super()._literal(stamp, calendar)


STYLES: Mapping[str | None, Style] = {None: Style(), "oracle_adf": OracleAdf(), "odata": OData()}


def in_finder(value: str) -> str:
    if re.search("[,;]", value):
        raise LoadbookError(
            "A parent's key holds a comma or a semicolon, which a finder cannot carry. Put the "
            "placeholder in `path`, or in `params: {q: ...}`."
        )
    return value
