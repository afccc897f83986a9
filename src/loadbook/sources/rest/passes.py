"""The completeness rule: read one part of an endpoint again until nothing can be missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from loadbook.errors import LoadbookError, PassingError
from loadbook.sources.json.values import Record
from loadbook.sources.rest.pages import Page
from loadbook.sources.rest.paging import Stuck, Walk
from loadbook.sources.rest.pool import Pool, Pulled

FRUITLESS_PASSES = 3
MAX_PASSES = 50
MAX_IDLE_PAGES = 200  # in a row, with no row that the pass had not seen

_FRESH_STARTS = 2  # after that many, the rows are taken to change all the time
_GOLDEN = 0.618  # its multiples spread evenly, so that no two passes share their boundaries


@dataclass(frozen=True)
class Verdict:
    passes: int
    pulled: int  # wanted rows, each time that they came
    certain: bool  # a key that is missing is truly gone
    settled: bool  # no row can have slipped between pages
    unstable: bool = False  # the order of rows was seen to shift
    suspect: bool = False  # rows with no key came on more than one page


@dataclass
class _Pass:
    pages: int = 0  # that had rows
    largest: int = 0
    rows: int = 0
    wanted: int = 0
    new: int = 0
    gained: int = 0
    repeats: int = 0
    keyless: int = 0
    keyless_repeats: int = 0
    fresh: bool = False  # it met a row that was written during the read
    stuck: Stuck | None = None
    totals: set[int] = field(default_factory=set)  # the lowest and the highest


@dataclass
class Part:
    """One parent's rows, or one window's, or all of an endpoint's."""

    number: int
    walk: Walk
    pool: Pool
    identify: Callable[[Page], list[Pulled]]
    written_at: Callable[[Record], datetime | None]
    confirms: bool  # with no total to show that rows shifted, a second pass must

    _counted_from: int = 1  # earlier passes may hold rows that have since been deleted
    _began: datetime | None = None

    def read(self) -> Verdict:
        keys = best = fruitless = fresh_starts = pulled = largest = 0
        totals: set[int] = set()
        shaky = unstable = checking = False
        for number in range(1, MAX_PASSES + 1):
            seen = self._pass(number, largest)
            largest, totals = max(largest, seen.largest), totals | seen.totals
            pulled += seen.new if checking else seen.wanted
            keys += seen.gained
            have = keys + seen.keyless
            fruitless, best = (0 if have > best else fruitless + 1), max(best, have)
            repeats = seen.pages > 1 and seen.repeats > 0
            unstable |= repeats
            exact = self._is_exact(seen)
            agrees = number > 1 and not (exact or seen.new or seen.keyless or repeats)
            if seen.pages > 1 and (len(totals) > 1 or seen.fresh) and not agrees:
                if fresh_starts < _FRESH_STARTS:
                    fresh_starts += 1
                    self._counted_from, self._began = number + 1, None
                    keys, best, totals = 0, 0, set()
                    continue
                shaky = True
            verdict = Verdict(number, pulled, False, not shaky, unstable, seen.keyless_repeats > 0)
            if exact:
                if have >= min(seen.totals):
                    return replace(verdict, certain=number == 1 or seen.pages < 2)
                if fruitless >= FRUITLESS_PASSES:
                    break
            elif repeats:
                if fruitless >= FRUITLESS_PASSES:
                    return replace(verdict, settled=False)
            elif number == 1 and seen.pages > 1 and self.confirms and not (totals or seen.keyless):
                checking = True
            else:
                return verdict
        raise seen.stuck or self._incomplete(number, have, seen)

    def _is_exact(self, seen: _Pass) -> bool:
        """A total that the rows themselves exceed is no count of them."""
        estimate = self.walk.paging.estimate
        return bool(seen.totals) and not estimate and seen.rows - seen.repeats <= max(seen.totals)

    def _pass(self, number: int, largest: int) -> _Pass:
        walk, seen, idle = self.walk, _Pass(), 0
        if number > 1:
            self.pool.start_again(self.number)
            if largest and (walk.size or walk.paging.type in ("offset", "page")):
                share = 1 - (number - 1) * _GOLDEN % 1 / 2
                walk = replace(walk, size=max(1, round(largest * share)))
        for page in _until_stuck(walk, seen):
            news = self._take(page, number, seen)
            if (idle := 0 if news else idle + 1) >= MAX_IDLE_PAGES:
                raise LoadbookError(
                    f"{walk.label} sent {idle} pages in a row with no new row, so its pages may "
                    "never end. Check the endpoint's `paging`, and the load's `keys`."
                )
        return seen

    def _take(self, page: Page, number: int, seen: _Pass) -> bool:
        """True if the page had a row that this pass had not seen."""
        rows = self.identify(page)
        added = self.pool.add(rows, self.number, number, self._counted_from)
        if self._began and not seen.fresh:
            ends = page.date + timedelta(seconds=1)
            stamps = filter(None, map(self.written_at, added.new))
            seen.fresh = any(self._began <= stamp <= ends for stamp in stamps)
        self._began = self._began or page.date
        if page.total is not None and (rows or not seen.totals):
            totals = seen.totals | {page.total}
            seen.totals = {min(totals), max(totals)}
        seen.keyless_repeats += added.keyless_repeats if seen.pages else 0
        seen.pages += bool(rows)
        seen.largest = max(seen.largest, len(rows))
        seen.rows += len(rows)
        seen.wanted += sum(row.wanted for row in rows)
        seen.new += len(added.new)
        seen.gained += added.gained
        seen.repeats += added.repeats
        seen.keyless += added.keyless
        return len(rows) > added.repeats + added.keyless_repeats

    def _incomplete(self, passes: int, have: int, seen: _Pass) -> PassingError:
        what = f"{have:,} distinct rows, and more on each pass"
        if self._is_exact(seen):
            what = f"{have:,} distinct rows of the {min(seen.totals):,} that it counts"
        fix = "If its total is only an estimate, write `paging: {estimate: true}`."
        if seen.repeats:
            fix = (
                "It sends some keys more than once. Ask it to sort by a unique column in `params`; "
                "or, if `keys` do not tell its rows apart, add columns there or in `dedupe_keys`."
            )
        return PassingError(
            f"The read is incomplete: in {passes} passes, {self.walk.label} gave {what}. Nothing "
            f"was committed. {fix}"
        )


def _until_stuck(walk: Walk, seen: _Pass) -> Iterator[Page]:
    """A page may repeat by an accident of order. With keys and a total, more passes will tell."""
    try:
        yield from walk.pages()
    except Stuck as stuck:
        if seen.keyless or not seen.totals or walk.paging.estimate or seen.rows >= min(seen.totals):
            raise
        seen.stuck = stuck
