"""The closed dictionary of load patterns, and those that other packages add to it."""

from loadbook.errors import LoadbookError, suggest
from loadbook.importing import allow_pandas
from loadbook.model.writes import Decision, Pattern, Write
from loadbook.patterns import (
    append,
    cdc_merge,
    full_reload,
    incremental_by_watermark,
    scd2_merge,
    snapshot_merge,
)
from loadbook.spec.jobs import Load

PATTERNS: dict[str, Pattern] = {
    "full_reload": full_reload.PATTERN,
    "append": append.PATTERN,
    "incremental_by_watermark": incremental_by_watermark.PATTERN,
    "snapshot_merge": snapshot_merge.PATTERN,
    "scd2_merge": scd2_merge.PATTERN,
    "cdc_merge": cdc_merge.PATTERN,
}


def decide(load: Load) -> Decision:
    if built_in := PATTERNS.get(load.pattern):
        return built_in.decide(load)
    decision = _plugged_in(load.pattern).decide(load)
    if not isinstance(getattr(decision, "write", None), Write):
        raise LoadbookError(
            f"The pattern {load.pattern!r} decided on {decision!r}. Its `decide` must give a "
            "Decision whose write is Replace(), Append(), Upsert(...) or History(...)."
        )
    return decision


def _plugged_in(name: str) -> Pattern:
    from importlib.metadata import entry_points

    allow_pandas()
    installed = entry_points(group="loadbook.patterns")
    if name not in installed.names:
        raise LoadbookError(
            f"The pattern {name!r} is not installed here. Install the package that adds it. "
            + suggest(name, [*PATTERNS, *installed.names])
        )
    pattern: Pattern = installed[name].load()
    return pattern
