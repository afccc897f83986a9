"""The closed dictionary of load patterns, and those that other packages add to it."""

from importlib.metadata import entry_points

from loadbook.errors import LoadbookError, blaming_plugin, suggest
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
from loadbook.spec.patterns import PATTERN_GROUP

PATTERNS: dict[str, Pattern] = {
    "full_reload": full_reload.PATTERN,
    "append": append.PATTERN,
    "incremental_by_watermark": incremental_by_watermark.PATTERN,
    "snapshot_merge": snapshot_merge.PATTERN,
    "scd2_merge": scd2_merge.PATTERN,
    "cdc_merge": cdc_merge.PATTERN,
}


def decide(load: Load) -> Decision:
    built_in = PATTERNS.get(load.pattern)
    return built_in.decide(load) if built_in else _plugin_decides(load)


def _plugin_decides(load: Load) -> Decision:
    allow_pandas()
    installed = entry_points(group=PATTERN_GROUP)
    if load.pattern not in installed.names:
        raise LoadbookError(
            f"The pattern {load.pattern!r} is not installed here. Install the package that adds "
            f"it. {suggest(load.pattern, [*PATTERNS, *installed.names])}"
        )
    entry = installed[load.pattern]
    with blaming_plugin(entry.value, f"decide how to load {load.name!r}"):
        decision = entry.load().decide(load)
    if not (isinstance(decision, Decision) and isinstance(decision.write, Write)):
        raise LoadbookError(
            f"The pattern {load.pattern!r} decided on {decision!r}. Its `decide` must give a "
            "Decision whose write is Replace(), Append(), Upsert(...) or History(...)."
        )
    return decision
