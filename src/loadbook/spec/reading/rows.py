"""Jobs as rows: of a CSV file, however it was saved, or of a database table."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal

from loadbook.spec.formats import FLAT_FORMAT_FIELDS
from loadbook.spec.jobs import READS, Load
from loadbook.spec.problems import Origin
from loadbook.spec.reading.report import Findings
from loadbook.spec.reading.tree import Fields, placed
from loadbook.spec.reading.yaml_text import NotYaml, parse_yaml
from loadbook.spec.tasks import KINDS, Task
from loadbook.spec.values import field_names, format_duration

LIST_FIELDS = frozenset(
    {"mask", "nulls"} | {name for name, one in Load.model_fields.items() if one.default == ()}
)
NESTED_FIELDS = frozenset(
    {"endpoint", "partition", "rename", "cast", "mask", "only", "expect", "format", "parameters"}
    | {"changes"}
)
LOAD_FIELDS = frozenset(field_names(Load)) - {"name"} | FLAT_FORMAT_FIELDS
TASK_FIELDS = frozenset(field_names(Task)) - {"name"}
EVERY_FIELD = frozenset(field_names(Load)) - {"name"} | TASK_FIELDS
_DURATION_FIELDS = frozenset({"sla", "timeout", "lookback", "deletes_every"})
_INTERVAL = re.compile(r"(?:(\d{1,5}) days?)? ?(?:(\d{1,4}):(\d\d):(\d\d))?")  # as SQL shows one
_HEADERS = {name.replace("_", ""): name for name in ("name", *EVERY_FIELD)}
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 50
SPREADSHEET_BOOLEANS = {  # a spreadsheet writes TRUE and FALSE in its own language
    **dict.fromkeys(("1.0", "-1", "wahr", "vrai", "verdadero", "vero", "waar"), "true"),
    **dict.fromkeys(("0.0", "falsch", "faux", "falso", "onwaar"), "false"),
}


@dataclass(frozen=True)
class Row:
    """One job as it was written, in any kind of file."""

    name: str
    origin: Origin
    fields: Fields
    defaults: Fields = field(default_factory=Fields)  # its file's
    unreadable: frozenset[str] = frozenset()  # fields whose problem has been reported
    heading: str = "loads"  # or tasks


def csv_rows(text: str, file: str, problems: Findings) -> list[Row]:
    found = _find_header(text)
    if found is None:
        if re.search(r"\w", re.sub(r"^(#|sep=).*", "", text, flags=re.MULTILINE)):
            message = "No header row has a `name` column. Start with: name,source,table,target"
            problems.add(Origin(file, 1), message)
        return []
    header_line, delimiter = found
    records = _records(text, header_line, delimiter, file, problems)
    origin, titles = next(records, (Origin(file, header_line), []))
    header = _Header(titles, origin, problems)
    return [
        row
        for origin, cells in records
        if cells != titles
        and not (cells and cells[0].startswith("#"))
        and (row := header.row(cells, origin))
    ]


def table_rows(
    records: Sequence[Mapping[str, object]], label: str, problems: Findings
) -> list[Row]:
    if not records:
        return []
    titles = list(records[0])
    if "name" not in map(_field_name, titles):
        problems.add(Origin(label, 1), "This job table has no `name` column. Add one.")
        return []
    header = _Header(titles, Origin(label, 1), problems)
    rows = (
        header.row([_as_cell(record.get(title)) for title in titles], Origin(label, number))
        for number, record in enumerate(records, start=1)
    )
    return [row for row in rows if row]


def _find_header(text: str) -> tuple[int, str] | None:
    """The first line that reads as field names. Titles and Excel's `sep=;` may stand above it."""
    doubtful = None
    for number, line in enumerate(text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES], start=1):
        for delimiter in _DELIMITERS:
            titles = [_field_name(title) for title in line.split(delimiter)]
            if "name" in titles and not EVERY_FIELD.isdisjoint(titles):
                return number, delimiter
            if "name" in titles:
                doubtful = doubtful or (number, delimiter)
    return doubtful


def _records(
    text: str, first_line: int, delimiter: str, file: str, problems: Findings
) -> Iterator[tuple[Origin, list[str]]]:
    body = text.split("\n", first_line - 1)[-1]
    # Spaces after a closing quote are harmless, but a quote left open would swallow later jobs.
    edge = re.escape(delimiter)
    body = re.sub(rf'((?:^|{edge}) *"(?:[^"]++|"")*+") *', r"\1", body, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        origin = Origin(file, first_line + reader.line_num)
        try:
            yield origin, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fix = 'Close each quoted cell, and write a quote inside one twice: "{""a"": 1}".'
            problems.add(origin, f"This row is not valid CSV ({error}). {fix}")


def _field_name(title: str) -> str:
    """`Target Table`, `TargetTable` and `TARGET_TABLE` are one field."""
    words = re.findall(r"[^\W_]+", title.casefold())
    return _HEADERS.get("".join(words), "_".join(words))


def _as_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case dict() | list() | tuple():
            return json.dumps(value, default=str, ensure_ascii=False)
        case date():
            return value.isoformat()
        case timedelta():
            return format_duration(value)
        case bytes():
            return str(value[0]) if value in (b"\0", b"\1") else value.decode(errors="replace")
        case float() | Decimal():
            return re.sub(r"\.0+$", "", str(value))
    return str(value)


class _Header:
    def __init__(self, titles: Iterable[str], origin: Origin, problems: Findings) -> None:
        self._names = [_field_name(title) for title in titles]
        self._origin = origin
        self._problems = problems
        for position, name in enumerate(self._names):
            if name and name in self._names[:position]:
                problems.add(origin, f"The column {name!r} is repeated. Remove one.")

    def row(self, cells: Sequence[str], origin: Origin) -> Row | None:
        cells = ["" if cell.strip() in ("NULL", "null", "\\N") else cell.strip() for cell in cells]
        if not any(cells):
            return None
        named = {name: cell for name, cell in zip(self._names, cells, strict=False) if name}
        job = named.pop("name", "")
        if not job:
            self._problems.add(origin, "This row has no `name`. Give the job one, or remove it.")
            return None
        if sum(map(bool, cells)) > sum(map(bool, cells[: len(self._names)])) or any(
            cell and not name for name, cell in zip(self._names, cells, strict=False)
        ):
            message = (
                'A value stands under no header. Put a cell that holds a list in quotes: "a,b".'
            )
            self._problems.add(origin, message, job)
            return Row(job, origin, Fields(), unreadable=EVERY_FIELD)
        fields, unreadable = Fields(), set()
        for name, cell in named.items():
            if name not in EVERY_FIELD | FLAT_FORMAT_FIELDS:
                fields.put(name, cell, self._origin)  # so that it is reported once, at the header
            elif cell and (value := self._value(name, cell, origin, job)) is not None:
                fields.put(name, placed(value, origin), origin)
            elif cell:
                unreadable.add(name)
        is_task = any(map(named.get, KINDS)) and not any(map(named.get, READS))
        heading = "tasks" if is_task else "loads"
        return Row(job, origin, fields, unreadable=frozenset(unreadable), heading=heading)

    def _value(self, name: str, cell: str, origin: Origin, job: str) -> object:
        if name in LIST_FIELDS | NESTED_FIELDS and cell[0] in "[{":
            faults = Findings()
            try:
                # As YAML, of which JSON is a part: numbers stay as typed, and depth is bounded.
                value = parse_yaml(cell, origin.file, faults)
            except NotYaml:
                value = None
            if value is not None and not faults:
                return value
            example = '{"a": "b"}' if name in NESTED_FIELDS else '["a", "b"]'
            message = f"`{name}` is not valid JSON with each key once. Write it like {example}."
            self._problems.add(origin, message, job)
            return None
        if name in LIST_FIELDS:
            return [part.strip() for part in re.split("[,\n]", cell) if part.strip()]
        if name in _DURATION_FIELDS and (interval := _INTERVAL.fullmatch(cell)):
            days, hours, minutes, seconds = map(int, interval.groups("0"))
            return format_duration(timedelta(days, seconds, minutes=minutes, hours=hours))
        return SPREADSHEET_BOOLEANS.get(cell.lower(), cell) if name == "enabled" else cell
