"""The target holds every version of every row."""

from loadbook.model.writes import Decision, History, Pattern
from loadbook.patterns.deletes import deletes_of
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    by_watermark = bool(load.watermark)
    deletes = deletes_of(load, by_watermark=by_watermark and not load.takes_changes)
    return Decision(History(deletes), by_watermark)


PATTERN = Pattern(needs=PATTERN_NEEDS["scd2_merge"], decide=decide)
