"""Tell a file's type by its content and name, and open the tables in it."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.sources.files import encodings, json_records
from loadbook.sources.files.blocks import Sheet, Unfinished
from loadbook.sources.files.columnar import PARQUET, open_parquet
from loadbook.sources.files.dialect import open_delimited
from loadbook.sources.files.documents import open_document
from loadbook.sources.files.unpack import TYPES_BY_SUFFIX, ZIP, Part
from loadbook.sources.json.flatten import Keys
from loadbook.spec.formats import Format
from loadbook.spec.jobs import Load

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_NO_TABLES = {
    b"%pdf-": "a PDF file",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"<table": "a web page",
    b"<?xml": "XML",
}


@dataclass
class Opener:
    load: Load
    scratch: Path
    cancel: Cancel
    remembered: Mapping[str, Any]  # what was detected in earlier runs
    known: Sequence[str]  # the columns of earlier runs
    json_names: dict[Keys, str] = field(default_factory=dict)

    @property
    def given(self) -> Format:
        return self.load.format or Format()

    def sheets(self, part: Part, *, may_grow: bool) -> Sequence[Sheet]:
        with part.path.open("rb") as file:
            head = file.read(512)
        if not head:
            if may_grow:
                raise Unfinished("it is empty")
            return []
        if self.given.type == "delta":
            raise LoadbookError(
                f"{part.label} is not in a Delta table. Name the folder that holds _delta_log."
            )
        kind = self.given.type or TYPES_BY_SUFFIX.get(PurePosixPath(part.name).suffix.lower())
        if kind == "parquet" or (head.startswith(PARQUET) and b"\x15" in head[4:5]):
            return [open_parquet(part)]
        if head.startswith((*ZIP, _OLD_WORKBOOK)):
            from loadbook.sources.files.workbooks import open_workbook

            sheet = self.remembered.get("sheet")
            return open_workbook(part, self.given, sheet, self.known, self.scratch, self.cancel)
        start = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        if what := next((what for mark, what in _NO_TABLES.items() if start.startswith(mark)), ""):
            raise LoadbookError(
                f"{part.label} is {what}, which loadbook does not read. Have it sent as CSV, or "
                "leave it out with a narrower `files` pattern."
            )
        return self._text(part, kind, may_grow=may_grow)

    def _text(self, part: Part, kind: str | None, *, may_grow: bool) -> Sequence[Sheet]:
        label, given = part.label, self.given
        encoding = encodings.detect(
            part.path, label, given.encoding, self.remembered.get("encoding")
        )
        copy = self.scratch / uuid.uuid4().hex
        path = encodings.as_utf8(part.path, encoding, label, copy, self.cancel)
        if kind not in ("json", "jsonl") and (kind == "csv" or not _looks_like_json(path)):
            table = open_delimited(path, label, encoding, given, self.known)
            if table and table.cut_short and may_grow:
                raise Unfinished("its last row breaks off")
            return [table] if table else []
        detected: dict[str, str | int] = {"type": "jsonl", "encoding": encoding}
        warnings: tuple[str, ...] = ()
        if not given.records and json_records.is_lines(path, named_so=kind == "jsonl"):
            found = json_records.lines_of(path, label, may_grow=may_grow)
        else:
            if not (records := given.records):
                remembered = self.remembered.get("records")
                changes = self.load.change_table
                records, warnings = json_records.find_records(
                    path, label, remembered, changes.operation if changes else None
                )
            detected |= {"type": "json", "records": records}
            found = json_records.records_of(path, label, records)
        names = self.json_names
        sheet = open_document(found, label, detected, self.load, names, self.scratch, self.cancel)
        return [replace(sheet, facts=replace(sheet.facts, warnings=warnings))]


def _looks_like_json(path: Path) -> bool:
    with json_records.open_text(path) as file:
        return "".join(file.read(512).split()).startswith(('{"', "[{", "[]"))
