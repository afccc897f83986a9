"""The target holds every row read in every run. A watermark limits all reads but of files."""

from loadbook.model.writes import Append, Decision, Pattern
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    return Decision(Append(), by_watermark=bool(load.watermark) and not load.files)


PATTERN = Pattern(needs=PATTERN_NEEDS["append"], decide=decide)
