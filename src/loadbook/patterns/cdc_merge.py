"""The target holds what the source holds, followed through its change log or a change table."""

from loadbook.model.writes import Decision, Pattern, Upsert
from loadbook.patterns.deletes import deletes_of
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    return Decision(Upsert(deletes_of(load, by_watermark=False)), bool(load.watermark))


PATTERN = Pattern(needs=PATTERN_NEEDS["cdc_merge"], decide=decide)
