"""The target holds the newest row per key or, without keys, each row once."""

from loadbook.model.writes import Append, Decision, Pattern, Upsert
from loadbook.patterns.deletes import deletes_of
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    write = Upsert(deletes_of(load, by_watermark=True)) if load.keys else Append()
    return Decision(write, by_watermark=True)


PATTERN = Pattern(needs=PATTERN_NEEDS["incremental_by_watermark"], decide=decide)
