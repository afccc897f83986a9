"""The patterns and source types that a spec may name: built in, or from another package."""

from importlib.metadata import entry_points

from loadbook.errors import LoadbookError, suggest
from loadbook.spec.jobs import Load

PATTERN_GROUP = "loadbook.patterns"
SOURCE_GROUP = "loadbook.sources"

PATTERN_NEEDS: dict[str, tuple[str, ...]] = {
    "full_reload": (),
    "append": (),
    "incremental_by_watermark": ("watermark",),
    "snapshot_merge": ("keys",),
    "scd2_merge": ("keys",),
    "cdc_merge": ("keys",),
}
WHOLE_READS = frozenset({"full_reload", "snapshot_merge"})  # never narrowed by a watermark
NEVER_MERGE = frozenset({"full_reload", "append"})
TAKE_CHANGES = frozenset({"cdc_merge", "scd2_merge"})
HAVE_A_LOG = ("postgres", "mysql", "sqlserver")  # types of connection


def plugin_names(group: str) -> set[str]:
    return set(entry_points(group=group).names)


def pattern_needs(name: str) -> tuple[str, ...]:
    """The fields that a load must give. A plug-in is imported only when a spec names it."""
    if name in PATTERN_NEEDS:
        return PATTERN_NEEDS[name]
    plugins = entry_points(group=PATTERN_GROUP)
    if name not in plugins.names:
        known = [*PATTERN_NEEDS, *sorted(plugins.names)]
        hint = suggest(name, known)
        listed = "" if hint.startswith("Known") else f" Known: {', '.join(known)}."
        raise LoadbookError(f"{name!r} is not a pattern. {hint}{listed}")
    try:
        needs = tuple(plugins[name].load().needs)
    except Exception as error:  # another package's code may raise anything
        raise LoadbookError(
            f"The pattern {name!r} ({plugins[name].value}) cannot be loaded: "
            f"{type(error).__name__}: {error}. Repair or reinstall its package."
        ) from None
    if strange := [field for field in needs if field not in Load.model_fields]:
        raise LoadbookError(
            f"The pattern {name!r} needs {strange[0]!r}, which is no field of a load. "
            "Upgrade its package, or loadbook."
        )
    return needs
