"""Rules between the fields of one load, and between a load and its connections."""

from collections.abc import Iterator

from loadbook.errors import LoadbookError, suggest
from loadbook.spec.checks.changes import check_changes, check_log, idle_with_a_log
from loadbook.spec.checks.reads import check_reads
from loadbook.spec.jobs import Load
from loadbook.spec.patterns import NEVER_MERGE, PATTERN_NEEDS, WHOLE_READS, pattern_needs
from loadbook.spec.problems import Origin
from loadbook.spec.reading.connections import Connections
from loadbook.spec.reading.drafts import Draft
from loadbook.spec.reading.loads import ROLES, WINDOW_FIELDS, scans_for_deletes
from loadbook.spec.reading.report import Report

Found = Iterator[tuple[Origin, str]]

_HOW_TO_GIVE = {
    "watermark": "Add the column that rises when a row changes, such as `watermark: updated_at`.",
    "keys": "Add the columns that identify a row, such as `keys: [id]`.",
}


def check_load(job: Draft[Load], report: Report) -> None:
    rules = (_pattern, _window, _deletes, _watermark_columns, _key_columns, _renames)
    for rule in (*rules, check_changes):
        for origin, message in rule(job):
            report.problems.add(origin, message, job.fields["name"])
    for origin, message in (*_warnings(job), *idle_with_a_log(job)):
        report.warnings.add(origin, message, job.fields["name"])


def check_connections(job: Draft[Load], connections: Connections, *, runs: bool) -> Found:
    source = connections.drafts.get(job.spec.source) if job.sound("source") else None
    readable = source and ROLES["source"](source.spec.type)
    yield from check_reads(job, source.spec.type if source and readable else None)
    if source and readable:
        yield from check_log(job, source.spec.type)
    for role, fits in ROLES.items():
        if not job.sound(role):
            continue
        name = getattr(job.spec, role)
        if name not in connections.drafts:
            if connections.complete:
                hint = suggest(name, connections.drafts)
                yield job.at(role), f"The {role} {name!r} is not a connection. {hint}"
        elif (connection := connections.drafts[name]) is None:
            continue
        elif not fits(connection.spec.type):
            fitting = [n for n, one in connections.drafts.items() if one and fits(one.spec.type)]
            kinds = "a source" if role == "source" else "a delta, duckdb or postgres connection"
            known = f": {', '.join(fitting)}" if fitting else ""
            message = f"{name!r} is of type {connection.spec.type}, so it cannot be a {role}."
            yield job.at(role), f"{message} Name {kinds}{known}."
        elif runs and not connection.spec.enabled:
            fix = "Enable it, or set `enabled: false` on its loads or in their `defaults`."
            yield job.at(role), f"The connection {name!r} is disabled. {fix}"


def idle_on_target(job: Draft[Load], connections: Connections) -> Found:
    """No error, since another environment may give the target another type."""
    target = connections.drafts.get(job.spec.target) if job.sound("target") else None
    if job.spec.target_partitions and target and target.spec.type != "delta":
        message = f"`target_partitions` has no effect on a {target.spec.type} target."
        yield job.at("target_partitions"), f"{message} Remove it, or load into Delta."


def _pattern(job: Draft[Load]) -> Found:
    if not job.sound("pattern"):
        return
    try:
        needs = pattern_needs(job.spec.pattern)
    except LoadbookError as error:
        yield job.at("pattern"), str(error)
        return
    for name in needs:
        if job.sound(name) and getattr(job.spec, name) in (None, (), {}):
            fix = _HOW_TO_GIVE.get(name, "Add it.")
            # A pattern from the defaults is not at fault: this load is.
            place = job.at("pattern")
            own = place.file == job.origin.file and place.line >= job.origin.line
            here = place if own else job.origin
            yield here, f"The pattern {job.spec.pattern} needs `{name}`. {fix}"


def _is_built_in(job: Draft[Load]) -> bool:
    return job.sound("pattern") and job.spec.pattern in PATTERN_NEEDS


def _reads_by_watermark(job: Draft[Load]) -> bool:
    return _is_built_in(job) and job.spec.pattern not in WHOLE_READS and bool(job.spec.watermark)


def _is_keyless_watermark_load(job: Draft[Load]) -> bool:
    keyless = job.spec.pattern == "incremental_by_watermark" and not job.spec.keys
    unmatched = job.spec.pattern == "append" or (keyless and job.sound("keys"))
    return _reads_by_watermark(job) and unmatched


def _get_keys(job: Draft[Load]) -> str:
    return (
        "use incremental_by_watermark with `keys`" if job.spec.pattern == "append" else "add `keys`"
    )


def _window(job: Draft[Load]) -> Found:
    load = job.spec
    if not _is_built_in(job) or not job.sound("watermark", "changes") or _reads_by_watermark(job):
        return
    if "watermark" in PATTERN_NEEDS[load.pattern]:
        return  # its absence is the problem
    fix = "use incremental_by_watermark" if load.pattern in WHOLE_READS else "add a `watermark`"
    for name in (*WINDOW_FIELDS, "carried_watermark"):
        if getattr(load, name):
            message = f"`{name}` needs a load that reads by a watermark, and this {load.pattern}"
            yield job.at(name), f"{message} reads every row. Remove `{name}`, or {fix}."


def _deletes(job: Draft[Load]) -> Found:
    load = job.spec
    if load.deletes == "soft" and _is_built_in(job) and load.pattern in NEVER_MERGE:
        message = f"`deletes: soft` marks rows by key, which {load.pattern} does not do."
        yield job.at("deletes"), f"{message} Use snapshot_merge with `keys`, or remove `deletes`."
    elif _is_keyless_watermark_load(job):
        for name in ("deletes", "deleted_flag"):
            if getattr(load, name) not in (None, "ignore"):
                message = f"`{name}` needs a merge by `keys`, or a deleted row cannot be found."
                yield job.at(name), f"{message} Remove `{name}`, or {_get_keys(job)}."
    if load.deletes_every and _reads_by_watermark(job) and not load.takes_changes:
        yield from _idle_scan(job)


def _idle_scan(job: Draft[Load]) -> Found:
    load = job.spec
    if not job.sound("deletes") or scans_for_deletes(load.deletes, load.deleted_flag):
        return
    why = "`deleted_flag` tells of deletes" if load.deleted_flag else "deletes are ignored"
    fix = "" if load.deleted_flag or not load.keys else ", or add `deletes: hard`"
    message = f"`deletes_every` has no effect: {why}, so no keys are scanned. Remove it{fix}."
    yield job.at("deletes_every"), message


def _left_out(job: Draft[Load], column: str, what: str, fix: str = "") -> Found:
    if column in job.spec.drop:
        yield job.at("drop", column), f"{what} is dropped. Remove it from `drop`{fix}."
    elif job.spec.columns and column not in job.spec.columns:
        yield job.at("columns"), f"{what} is left out of `columns`. Add it there{fix}."


def _watermark_columns(job: Draft[Load]) -> Found:
    for column in job.spec.watermark:
        if column in job.spec.mask:
            message = f"The watermark {column!r} is masked, but its values are kept in the log."
            yield job.at("mask", column), f"{message} Remove it from `mask`, or choose another."
        if _is_keyless_watermark_load(job):
            what = f"With no merge by key, rows are found by their watermark, but {column!r}"
            fix = f", or {_get_keys(job)}"
            yield from _left_out(job, column, what, fix)
            if column in job.spec.cast:
                yield job.at("cast", column), f"{what} is cast. Remove the cast{fix}."


def _key_columns(job: Draft[Load]) -> Found:
    for column in dict.fromkeys(job.spec.keys + job.spec.dedupe_keys):
        yield from _left_out(job, column, f"The key {column!r}")
        if job.spec.mask.get(column) == "null":
            message = f"The key {column!r} is masked with null, so no two rows could be told apart."
            yield job.at("mask", column), f"{message} Mask it with hash."


def _renames(job: Draft[Load]) -> Found:
    load = job.spec
    kept = [name for name in load.columns or load.keys if name not in load.drop]
    taken = {name.casefold(): name for name in kept if name not in load.rename}
    for old, new in load.rename.items():
        if new.casefold().startswith("_lb_"):
            message = f"{old!r} is renamed to {new!r}, but names that start with _lb_ are"
            yield job.at("rename", old), f"{message} loadbook's own. Choose another."
        elif (first := taken.setdefault(new.casefold(), old)) != old:
            message = f"The columns {first!r} and {old!r} would both be named {new!r}."
            yield job.at("rename", old), f"{message} Rename one differently."


def _warnings(job: Draft[Load]) -> Found:
    load = job.spec
    if not _is_built_in(job):
        return
    if load.watermark and not job.fields.get("pattern"):
        yield (
            job.at("watermark"),
            "A `watermark` is given but no `pattern`, so every run is a full_reload. Add "
            "`pattern: incremental_by_watermark`, or `pattern: full_reload` if that is meant.",
        )
    idle = (load.pattern, load.deletes) in (("full_reload", "ignore"), ("append", "hard"))
    if idle and not _is_keyless_watermark_load(job):
        message = f"`deletes: {load.deletes}` has no effect on {load.pattern}."
        yield job.at("deletes"), f"{message} Remove it, or use snapshot_merge."
