"""A rig whose source is a folder, and ways to make files for it."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from loadbook.errors import LoadbookError
from tests.patterns.rig import Rig


class Drop(Rig):
    def __init__(self, folder, place):
        super().__init__(folder, place)
        self.incoming = folder / "incoming"
        self.incoming.mkdir()
        self.source = {"type": "files", "path": "incoming"}
        self.facts = {"name": "t", "files": "**", "pattern": "append"}

    def put(self, name, content):
        path = self.incoming / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def loaded(self, content, name="a.csv"):
        self.put(name, content)
        self.run()
        return self.rows()

    def types(self):
        return {f.name: f.type for f in self.table().schema if not f.name.startswith("_lb_")}

    def failure(self):
        with pytest.raises(LoadbookError) as caught:
            self.run()
        return str(caught.value)

    def reasons(self):
        return [reason for (reason,) in self.rows("_lb_reason", table="t_rejects")]


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for place, cell in enumerate(row):
                    if cell == "#N/A":
                        sheet.write_formula(number, place, "=NA()", None, cell)
                    else:
                        sheet.write(number, place, cell)
    return data.getvalue()


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def parquet(**columns):
    data = io.BytesIO()
    pq.write_table(pa.table(columns), data)
    return data.getvalue()
