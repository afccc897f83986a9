"""The target holds what the source holds, rewritten by every run."""

from loadbook.model.writes import Decision, Pattern, Replace
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import PATTERN_NEEDS


def decide(load: Load) -> Decision:
    return Decision(Replace())


PATTERN = Pattern(needs=PATTERN_NEEDS["full_reload"], decide=decide)
