"""Find where a table starts and ends among rows of cells, and name its columns."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from loadbook.errors import LoadbookError
from loadbook.sources.files.limits import MAX_COLUMNS

Row = Sequence[str]

LOOKED_AT = 200  # rows from the top
FOOTER_ROWS = 12
_TITLE_ROWS = 50
_VALUE = re.compile(r"[-+(]?[$€£]?\d[\d.,:/' TZ+-]*[%)]?|true|false", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_TOTAL = re.compile(
    r"(grand |sub)?totals?|sum|summe|gesamt(summe)?|totaal|totale|total g[ée]n[ée]ral",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(  # no row of data starts so
    r"[-=_*]{3}|©|# |\(?\d[\d,.]* (rows?|records?|lines?)\b|(generated|exported|printed) (on|at|by)"
    r"|end of (file|report|data)|(totals?|count|rows|records|source|notes?)( \w+)?:",
    re.IGNORECASE,
)
_REMARK = re.compile(
    rf"{_SIGN_OFF.pattern}|[#*](?!\d)|\W*(totals?|sum|count|rows|records|generated|exported|created"
    r"|printed|downloaded|end of|eof|source|notes?|page|report|confidential|copyright)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    unnamed: frozenset[str]
    warnings: tuple[str, ...] = ()

    @property
    def needed(self) -> int:
        """The cells that a row must have: up to the last one with a name."""
        return extent(["" if name in self.unnamed else name for name in self.names])


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def extent(row: Row) -> int:
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def usual_width(rows: Sequence[Row]) -> int:
    """Of several equally usual ones, the first."""
    widths = Counter(len(row) for row in rows if len(row) > 1 and filled(row))
    return widths.most_common(1)[0][0] if widths else 1


def find_header(rows: Sequence[Row], known: Collection[str], label: str) -> int | None:
    """The header's position. `known` are the names that earlier files had. None: all is blank."""
    used = [n for n, row in enumerate(rows) if filled(row)]
    if not used:
        return None
    folded = {name.casefold() for name in known}
    width = usual_width(rows)
    full = max((filled(row) for row in rows if len(row) == width), default=1)
    for n in used[:_TITLE_ROWS]:
        matches = sum(1 for cell in rows[n] if _tidy(cell).casefold() in folded)
        if matches * 2 > max(filled(rows[n]), full):
            return n
    found = next((n for n in used[:_TITLE_ROWS] if not _is_title(rows, n, width, full)), used[0])
    below = [rows[n] for n in used if n > found]
    if _is_like_the_rows(rows[found], below):
        raise LoadbookError(
            f"{label} seems to have no header: its first row holds values. If so, set `format: "
            "{header_row: 0}`, and the columns are column_1, column_2 and so on. If not, give the "
            "header's line as `header_row`."
        )
    return found


def name_columns(cells: Row, label: str) -> Header:
    if len(cells) > MAX_COLUMNS:
        raise LoadbookError(
            f"{label} has {len(cells):,} columns, and the limit is {MAX_COLUMNS:,}. Check "
            "`format: {delimiter: ...}`, or have the file split."
        )
    given = [_tidy(cell) for cell in cells]
    reserved = {name.casefold() for name in given}
    names: dict[str, str] = {}
    unnamed, warnings = set(), []
    for place, title in enumerate(given, start=1):
        name = base = title or f"column_{place}"
        number = 1
        while name.casefold() in names or (name != title and name.casefold() in reserved):
            number += 1
            name = f"{base}_{number}"
        names[name.casefold()] = name
        if not title:
            unnamed.add(name)
        elif name != title:
            warnings.append(f"{label} repeats the header {title!r}: column {place} is {name!r}.")
    return Header(tuple(names.values()), frozenset(unnamed), tuple(warnings))


def numbered_columns(count: int, label: str) -> Header:
    return name_columns([f"column_{place}" for place in range(1, count + 1)], label)


def footer_length(rows: Sequence[Row], width: int, given: int | None) -> int:
    """How many of these last rows are blank, totals or remarks. `given` counts no blank ones."""
    if given is not None:
        used = [n for n, row in enumerate(rows) if filled(row)]
        return len(rows) - min(used[-given:], default=0) if given else 0
    end = len(rows)
    while end and (not filled(rows[end - 1]) or _is_footer(rows, end - 1, width)):
        end -= 1
    return len(rows) - end


def last_rows(given: int | None) -> int:
    """How many rows to look at for the footer. Blank ones may lie between those that are given."""
    return LOOKED_AT if given else FOOTER_ROWS


def footer_warning(label: str, rows: Sequence[Row], given: int | None) -> tuple[str, ...]:
    count = sum(1 for row in rows if filled(row))
    what = "last row is a total or a remark" if count == 1 else f"last {count} rows are remarks"
    fix = "If that is wrong, or to end this warning, set `format: {footer_rows: N}`."
    return (f"{label}: the {what}, and not loaded. {fix}",) if count and given is None else ()


def _is_footer(rows: Sequence[Row], at: int, width: int) -> bool:
    row = rows[at]
    first, *rest = (cell.strip() for cell in row if cell.strip())
    above = at
    while above and filled(rows[above - 1]) == 1:
        above -= 1
    apart = above > 0 and not filled(rows[above - 1])
    if width < 2:
        return apart and " " in first and bool(_REMARK.match(first))
    if _TOTAL.fullmatch(first.rstrip(":")) and all(map(_VALUE.fullmatch, rest)):
        if apart or len(row) < width or not rest or first.endswith(":"):
            return True
        earlier = [one for one in rows[:at] if filled(one)]
        return _adds_up(row, earlier, are_all=len(rows) < FOOTER_ROWS) or _has_a_gap(row, earlier)
    if len(row) < width:
        if rest and not (apart or _SIGN_OFF.match(first) or _holds_values(rest)):
            return False  # a ragged row, whose first value happens to be Page or Report
        return bool(_REMARK.match(first)) or (apart and not rest and not _VALUE.fullmatch(first))
    alone = not rest and bool(row[0].strip()) and " " in first
    return alone and bool(_SIGN_OFF.match(first) or (apart and (width > 2 or _REMARK.match(first))))


def _adds_up(total: Row, above: Sequence[Row], *, are_all: bool) -> bool:
    """Whether one of its numbers is the sum of those above, or at least of the last of them."""
    for place, cell in enumerate(total):
        parts = [_amount(row[place]) for row in above if row[place : place + 1] not in ([], [""])]
        amounts = [part for part in parts if part is not None]
        if (whole := _amount(cell)) is None or not len(parts) == len(amounts) > 1:
            continue
        if whole == sum(amounts) or (whole > sum(amounts) > 0 and not are_all):
            return True
    return False


def _amount(cell: str) -> Decimal | None:
    """Before the decimal mark is known: one that three digits follow is taken to group them."""
    if not (found := re.fullmatch(r"[$€£]?(-?\d[\d.,' ]*?)(?:[.,](\d\d?|\d{4,}))?", cell.strip())):
        return None
    return Decimal(re.sub(r"[.,' ]", "", found[1]) + "." + (found[2] or "0"))


def _has_a_gap(row: Row, above: Sequence[Row]) -> bool:
    """Whether it has a gap where the rows above have none."""
    gaps = [place for place, cell in enumerate(row) if not cell.strip()]
    return any(all(filled(one[place : place + 1]) for one in above) for place in gaps)


def _tidy(cell: str) -> str:
    return re.sub(r"\s*[\r\n]+\s*", " ", cell.replace("\ufeff", "").strip())


def _holds_values(row: Row) -> bool:
    return any(_VALUE.fullmatch(cell.strip()) for cell in row)


def _is_prose(row: Row) -> bool:
    """As a title with commas is, once it has been cut at them."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


def _is_title(rows: Sequence[Row], at: int, width: int, full: int) -> bool:
    row, count = rows[at], filled(rows[at])
    later = [n for n in range(at + 1, len(rows)) if filled(rows[n])]
    if not later:
        return False
    if row[0].startswith("#") and len(row) != width:
        return True
    if count == 1 and full > 1:
        return bool(row[0].strip()) or full > 2 or not _holds_values(rows[later[0]])
    if full == 1 and later[0] > at + 1 and len(later) > 1:  # one column: a name, then values
        values = [_holds_values(rows[n]) for n in (at, *later)]
        return not any(values[:2]) and all(values[2:])
    if _is_prose(row) and not _is_prose(rows[later[0]]) and len(later) > 1:
        values = [_holds_values(rows[n]) for n in later[:_TITLE_ROWS]]
        if not values[0] and all(values[1:]):
            return True
    # Anything else is a title only if a better header follows it.
    for place, n in enumerate(later[:_TITLE_ROWS]):
        apart = n - at - 1 > place
        if len(rows[n]) != width or filled(rows[n]) < count + (not apart):
            continue
        if _holds_values(rows[n]):
            return False
        values_follow = any(_holds_values(rows[m]) for m in later[place + 1 : place + 2])
        labels = row[0].rstrip().endswith(":") or _holds_values(row)
        if filled(rows[n]) == count:
            # Lines as wide as the table are its first rows, unless they are marked as labels.
            alone = count < 3 and not any(filled(rows[m]) == count for m in later[:place])
            return values_follow and later[place + 1] == n + 1 and (labels or alone)
        shorter = extent(row) < extent(rows[n])
        return count * 2 <= filled(rows[n]) or (shorter and (apart or labels or values_follow))
    return False


def _is_like_the_rows(header: Row, below: Sequence[Row]) -> bool:
    """Whether it has a value wherever the rows below do. Years may head columns of numbers."""
    columns = [
        (cell.strip(), cells)
        for place, cell in enumerate(header)
        if (
            cells := [
                row[place].strip() for row in below if row[place : place + 1] not in ([], [""])
            ]
        )
        and all(map(_VALUE.fullmatch, cells))
    ]
    numeric = [cell for cell, _ in columns]
    if not any(numeric) or not all(map(_VALUE.fullmatch, filter(None, numeric))):
        return False
    return not all(_is_period(cell) for cell in numeric) or all(
        _is_period(cell) for _, cells in columns for cell in cells
    )


def _is_period(cell: str) -> bool:
    return bool(_YEAR.search(cell)) and not re.fullmatch(r"[-+]?\d+[.,]\d\d?", cell)
