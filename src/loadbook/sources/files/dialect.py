"""Work out how a delimited file is laid out, from its first and last lines."""

import codecs
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from loadbook.errors import LoadbookError
from loadbook.sources.files import headers
from loadbook.sources.files.blocks import Facts
from loadbook.sources.files.delimited import Delimited
from loadbook.sources.files.headers import Header, filled
from loadbook.sources.files.limits import MB
from loadbook.sources.files.records import OPEN_QUOTE, Record, Syntax, decoded, encoded, line_count
from loadbook.spec.formats import Format

_DELIMITERS = "\t;|,\x01\x1f"  # of equally good ones, the first: commas also occur in values
_HEAD_BYTES = 2 * MB
_TAIL_BYTES = 32 << 10
_END_OF_FILE = b"\x1a"  # as DOS programs write it


def open_delimited(
    path: Path, label: str, encoding: str, given: Format, known: Collection[str]
) -> Delimited | None:
    """`path` holds UTF-8. None if it holds no table at all."""
    with path.open("rb") as file:
        data = file.read(_HEAD_BYTES)
    marks = len(data) - len(data := data.removeprefix(codecs.BOM_UTF8))
    text = decoded(data.removesuffix(_END_OF_FILE))
    hint = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', text)  # Excel's
    quote = '"' if given.quote is None else given.quote
    syntax = Syntax(given.delimiter or (hint[1] if hint else _delimiter(text, quote)), quote)
    top = list(islice(syntax.records(text), headers.LOOKED_AT + (given.header_row or 0)))
    if hint:
        top[0] = top[0]._replace(cells=[])
    found = _header(top, given, known, label)
    if found is None:
        return None
    record, header = found
    start = marks + (len(encoded(text[: record.end])) if record else 0)
    below = [one.cells for one in top if record is None or one.line > record.line]
    end, footer, cut_short = _end(path, start, syntax, header.needed, given.footer_rows)
    detected = {"type": "csv", "encoding": encoding, "delimiter": syntax.delimiter}
    facts = Facts(
        label,
        header.names,
        detected | {"header_row": record.line + 1 if record else 0},
        header.unnamed,
        warnings=header.warnings + headers.footer_warning(label, footer, given.footer_rows),
    )
    return Delimited(
        facts=facts,
        path=path,
        syntax=syntax,
        start=start,
        end=end,
        first_line=line_count(data[: start - marks]) + 1,
        needed=header.needed,
        width=max(headers.usual_width(below), header.needed) if len(header.names) > 1 else 1,
        header=text[record.start : record.end].rstrip("\r\n") if record else "",
        padded=record is not None and _is_padded(record.cells),
        cut_short=cut_short,
    )


def _delimiter(text: str, quote: str) -> str:
    scores = {mark: _fit(text, Syntax(mark, quote)) for mark in _DELIMITERS if mark in text}
    best = max(scores, key=scores.__getitem__, default=None)
    if best and scores[best][0]:
        return best
    # One column: a comma in it is part of a value.
    return next((mark for mark in ",;\t|\x1f" if mark not in text), "\x1e")


def _fit(text: str, syntax: Syntax) -> tuple[int, int]:
    """How many rows it cuts into the usual number of cells, and that number."""
    records = islice(syntax.records(text), headers.LOOKED_AT)
    rows = [[] if record.fault else record.cells for record in records]
    width = headers.usual_width(rows)
    fitting = [n for n, row in enumerate(rows) if len(row) == width and filled(row)]
    if width == 1 or not fitting:
        return 0, 0
    first = next(n for n, row in enumerate(rows) if len(row) > 1 and filled(row))
    if first and filled(rows[first - 1]) == 1:
        # Is the line above a title, or the header of one column whose values hold this sign?
        below = sum(1 for row in rows[first:] if filled(row))
        numeric = any(re.fullmatch(r"[-+]?[\d.]+", cell) for cell in rows[first][:1])
        prose = syntax.delimiter == "," and " " not in rows[first - 1][0].strip() and first == 1
        prose = prose and all(cell.startswith(" ") for cell in rows[first][1:])
        if (numeric and syntax.delimiter == ",") or prose or len(fitting) * 2 <= below:
            return 0, 0
    # "a;b,c,d" could be either, and so the sign that is rarer in values wins unless far behind.
    return len(fitting), width if syntax.delimiter != "," else (width + 1) // 2


def _header(
    top: Sequence[Record], given: Format, known: Collection[str], label: str
) -> tuple[Record | None, Header] | None:
    rows = [record.cells for record in top]
    if not any(map(filled, rows)):
        return None
    if given.header_row == 0:
        return None, headers.numbered_columns(headers.usual_width(rows), label)
    if given.header_row is None:
        record = top[headers.find_header(rows, known, label) or 0]
    elif named := [r for r in top if r.line + 1 == given.header_row and filled(r.cells)]:
        record = named[0]
    else:
        raise LoadbookError(
            f"{label} has no header on line {given.header_row}. Correct `header_row`, or remove "
            "it to have the header found."
        )
    if record.fault or re.search("[\udc80-\udcff]", "".join(record.cells)):
        raise LoadbookError(
            f"{label}, line {record.line + 1}: the header cannot be read, as "
            f"{record.fault or 'it has bytes that are not UTF-8'}. Correct it, or set `delimiter`, "
            "`quote` or `encoding` under `format`."
        )
    return record, headers.name_columns(record.cells, label)


def _is_padded(header: Sequence[str]) -> bool:
    """Spaces around values mean nothing where the names have them too."""
    spaced = sum(1 for cell in header if cell != cell.strip())
    return spaced > 0 and spaced * 2 >= len(header)


def _end(
    path: Path, start: int, syntax: Syntax, needed: int, given: int | None
) -> tuple[int, list[list[str]], bool]:
    """Where the rows end, the footer after them, and whether the last row breaks off."""
    with path.open("rb") as file:
        offset = file.seek(max(start, path.stat().st_size - _TAIL_BYTES))
        data = file.read().removesuffix(_END_OF_FILE)
    lines = data.splitlines(keepends=True)[offset > start :][-headers.last_rows(given) :]
    last = [next(syntax.records(decoded(line))) for line in lines]
    quote = syntax.quote.encode()
    # A line with an odd number of quotes may end a value of several lines, so it is no footer.
    odd = [n for n, line in enumerate(lines) if quote and line.count(quote) % 2]
    rows = [record.cells for record in last[odd[-1] + 1 if odd else 0 :]]
    count = headers.footer_length(rows, needed, given)
    end = offset + len(data) - sum(map(len, lines[len(lines) - count :]))
    cut_short = False
    if lines and not count and not data.endswith((b"\n", b"\r")):
        if rows:
            cut_short = len(rows[-1]) < needed
        else:
            cut_short = last[-1].fault == OPEN_QUOTE and _occurrences(path, quote) % 2 == 1
    return end, rows[len(rows) - count :], cut_short


def _occurrences(path: Path, sign: bytes) -> int:
    with path.open("rb") as file:
        return sum(data.count(sign) for data in iter(lambda: file.read(MB), b""))
