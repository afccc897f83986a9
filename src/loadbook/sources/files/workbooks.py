"""Read the sheets of an Excel or OpenDocument workbook. A cell keeps the type that it has there."""

import re
import uuid
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from loadbook.errors import LoadbookError, suggest
from loadbook.model.cancel import Cancel
from loadbook.sources.files import headers
from loadbook.sources.files.blocks import Block, Facts
from loadbook.sources.files.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, MB
from loadbook.sources.files.unpack import Part, damage_told
from loadbook.spec.formats import Format

_BLOCK_CELLS = 200_000
_EXACT_WHOLE = 2**53
_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
_NO_VALUE = re.compile(
    rb'<c r="(\w+)"(?:[^>]* t="e"|(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>))'
)
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d+)"')

Cells = Sequence[Any]


@dataclass(frozen=True)
class Worksheet:
    facts: Facts
    spool: Path  # each row's number; then, per column, its text cells and its typed cells

    def blocks(self) -> Iterator[Block]:
        with pa.OSFile(str(self.spool)) as file:
            for batch in pa.ipc.open_stream(file):
                numbers, *columns = batch.columns

                def locate(positions: Sequence[int], numbers: pa.Array = numbers) -> list[str]:
                    return [f"{self.facts.label}, row {numbers[n]}" for n in positions]

                written = dict(zip(self.facts.names, columns[::2], strict=True))
                exact = dict(zip(self.facts.names, columns[1::2], strict=True))
                yield Block(batch.num_rows, locate, written, exact)


def open_workbook(
    part: Part,
    given: Format,
    remembered: str | None,
    known: Collection[str],
    scratch: Path,
    cancel: Cancel,
) -> list[Worksheet]:
    with damage_told(part.label):
        _check_size(part)
        lost = _lost_cells(part)
    try:
        with part.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names, warnings = _sheet_names(book, part.label, given.sheet, remembered)
            warnings += lost
            sheets = []
            for name in names:
                rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                label = f"{part.label}, sheet {name}"
                if found := _table(rows, label, name, given, known, warnings):
                    spool = scratch / uuid.uuid4().hex
                    _spool(rows, found[1], len(found[0].names), spool, cancel)
                    sheets.append(Worksheet(found[0], spool))
            return sheets
    except PasswordError:
        raise LoadbookError(f"{part.label} has a password. Have it saved without one.") from None
    except CalamineError as error:
        raise LoadbookError(
            f"{part.label} cannot be read as a workbook ({error}). Have it saved again as .xlsx."
        ) from None


def _check_size(part: Part) -> None:
    """Before the reader allocates a cell for every place up to the last one."""
    if not zipfile.is_zipfile(part.path):
        return
    with zipfile.ZipFile(part.path) as archive:
        too_large = sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES
        for name in archive.namelist():
            if _SHEET_PART.fullmatch(name) and not too_large:
                with archive.open(name) as sheet:
                    last = _LAST_CELL.search(sheet.read(4096))
                if last:
                    width = sum((c - 64) * 26**n for n, c in enumerate(reversed(last[1])))
                    too_large = width * int(last[2]) > MAX_SHEET_CELLS
    if too_large:
        raise LoadbookError(
            f"{part.label} is past the limit of {MAX_SHEET_CELLS:,} cells in a sheet, or "
            f"{MAX_WORKBOOK_BYTES // MB:,} MB unpacked. Delete stray cells far from the table, or "
            "have it sent as CSV."
        )


def _lost_cells(part: Part) -> tuple[str, ...]:
    """The reader gives an error, or a formula that was never worked out, as an empty cell."""
    if not zipfile.is_zipfile(part.path):
        return ()
    with zipfile.ZipFile(part.path) as archive:
        for name in filter(_SHEET_PART.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                pieces = iter(partial(sheet.read, MB), b"")
                if found := next(filter(None, map(_NO_VALUE.search, pieces)), None):
                    return (
                        f"{part.label} has cells with an error such as #N/A, or a formula with no "
                        f"saved result (first at {found[1].decode()}). They are read as null.",
                    )
    return ()


def _sheet_names(
    book: CalamineWorkbook, label: str, given: str | None, remembered: str | None
) -> tuple[list[str], tuple[str, ...]]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if given:
        wanted = given.strip().casefold()
        chosen = [name for name in names if name.strip().casefold() == wanted]
        chosen = chosen or [name for name in shown if fnmatchcase(name.casefold(), wanted)]
        if not chosen and wanted.isascii() and wanted.isdigit() and 0 < int(wanted) <= len(shown):
            chosen = [shown[int(wanted) - 1]]
        if not chosen:
            raise LoadbookError(f"{label} has no sheet {given!r}. {suggest(given, names)}")
        return chosen, ()
    if len(shown) < 2:
        return shown, ()
    sizes = {one.name: (one.height, one.width) for one in map(book.get_sheet_by_name, shown)}
    used = [name for name in shown if sizes[name][0]]
    tables = [name for name in used if min(sizes[name]) > 1] or used  # not a page of notes
    if remembered and remembered in shown:
        tables = [remembered, *(name for name in tables if name != remembered)]
    if len(tables) < 2:
        return tables, ()
    warning = (
        f"{label} has several sheets, and only {tables[0]!r} is loaded, not "
        f'{", ".join(map(repr, tables[1:]))}. Choose with `format: {{sheet: NAME}}`; "*" is all.'
    )
    return tables[:1], (warning,)


def _table(
    rows: Sequence[Cells],
    label: str,
    sheet: str,
    given: Format,
    known: Collection[str],
    warnings: tuple[str, ...],
) -> tuple[Facts, range] | None:
    """What the sheet holds, and which of its rows are data."""
    first = next((n for n, row in enumerate(rows) if any(cell != "" for cell in row)), None)
    if first is None:
        return None
    if given.header_row is None:
        top = [_texts(row) for row in rows[first : first + headers.LOOKED_AT]]
        start = first + (headers.find_header(top, known, label) or 0) + 1
    else:
        start = given.header_row
    if not start:
        header = headers.numbered_columns(len(rows[0]), label)
    elif start <= len(rows) and headers.filled(cells := _texts(rows[start - 1])):
        header = headers.name_columns(cells, label)
    else:
        raise LoadbookError(f"{label} has no header in row {start}. Correct `header_row`.")
    footer = given.footer_rows
    last = [_texts(row) for row in rows[max(start, len(rows) - headers.last_rows(footer)) :]]
    margin = min((len(row) - headers.extent(row[::-1]) for row in last), default=0)
    named = len(header.names) - len(header.unnamed)
    count = headers.footer_length([row[margin:] for row in last], named, footer)
    warnings += header.warnings + headers.footer_warning(label, last[len(last) - count :], footer)
    detected: dict[str, str | int] = {"type": "excel", "sheet": sheet, "header_row": start}
    facts = Facts(label, header.names, detected, header.unnamed, warnings=warnings)
    return facts, range(start, len(rows) - count)


def _spool(rows: Sequence[Cells], data: range, width: int, file: Path, cancel: Cancel) -> None:
    fields = [("row", pa.int64()), *((str(n), pa.string()) for n in range(2 * width))]
    used = [n for n in data if any(cell != "" for cell in rows[n])]
    step = max(1, _BLOCK_CELLS // width)
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, pa.schema(fields)) as stream:
        for start in range(0, len(used), step):
            cancel.check()
            numbers = used[start : start + step]
            columns: list[list[Any]] = [[n + 1 for n in numbers]]
            for cells in zip(*(rows[n] for n in numbers), strict=True):
                columns.append([(cell or None) if type(cell) is str else None for cell in cells])
                columns.append([None if type(cell) is str else _text(cell) for cell in cells])
            stream.write_batch(pa.record_batch(columns, schema=pa.schema(fields)))


def _texts(row: Cells) -> list[str]:
    return [_text(cell) for cell in row]


def _text(cell: object) -> str:
    match cell:
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) <= _EXACT_WHOLE:
            return str(int(cell))
        case float() if 1e-9 <= abs(cell) < 1e19:
            return format(Decimal(repr(cell)), "f")
        case timedelta():
            minutes, seconds = divmod(abs(cell), timedelta(minutes=1))
            sign = "-" if cell < timedelta(0) else ""
            return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{str(seconds)[5:]}"
    return str(cell)
