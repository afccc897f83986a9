"""The target holds what the source holds, and only differences are written."""

from loadbook.model.writes import Decision, Pattern, Upsert
from loadbook.patterns.deletes import deletes_of
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    return Decision(Upsert(deletes_of(load, by_watermark=False)))


PATTERN = Pattern(needs=PATTERN_NEEDS["snapshot_merge"], decide=decide)
