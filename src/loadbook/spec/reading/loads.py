"""Give each written job its defaults, its environment's overrides, and what can be inferred."""

from collections.abc import Callable, Collection, Iterable

from loadbook.spec.connections import TARGET_TYPES, is_source
from loadbook.spec.formats import FLAT_FORMAT_FIELDS, unused_settings
from loadbook.spec.jobs import Load, as_masks
from loadbook.spec.patterns import NEVER_MERGE, TAKE_CHANGES, WHOLE_READS
from loadbook.spec.reading.connections import Connections
from loadbook.spec.reading.drafts import Draft, draft
from loadbook.spec.reading.environments import Environment
from loadbook.spec.reading.parameters import with_typed_parameters
from loadbook.spec.reading.refusals import meant_fields
from loadbook.spec.reading.report import Findings
from loadbook.spec.reading.rows import EVERY_FIELD, LOAD_FIELDS, TASK_FIELDS, Row
from loadbook.spec.reading.tree import Fields, merged, placed
from loadbook.spec.reading.written import TOP, Jobs, mapping
from loadbook.spec.tasks import KINDS, Task
from loadbook.spec.values import as_list, lower_case

WINDOW_FIELDS = ("lookback", "start_at", "deletes_every")
ROLES: dict[str, Callable[[str], bool]] = {
    "source": is_source,
    "target": lambda kind: kind in TARGET_TYPES,
}
_NEVER_DEFAULTS = ("name", "renamed_from")
_FOR_TASKS = ("connection", "parameters")  # of the defaults


def resolve_rows(jobs: Jobs, environment: Environment, problems: Findings) -> list[Row]:
    """Later ones win: the project's defaults, the file's, the environment's, the job's own
    fields, and the environment's fields for that job."""
    project = mapping(environment.project.fields, "defaults", problems)
    imposed = mapping(environment.overrides, "defaults", problems)
    for defaults in (project, *jobs.defaults, imposed):
        _check_defaults(defaults, problems)
    overrides = _overrides(jobs, environment, problems)
    shared: dict[int, Fields] = {}  # per file
    rows = []
    for row in (*jobs.rows.values(), *jobs.repeats):
        key = id(row.defaults) if row.defaults else 0
        if key not in shared:
            shared[key] = _layered([project, row.defaults, imposed]).without(_NEVER_DEFAULTS)
        layers = [row.fields, mapping(overrides[row.heading], row.name, problems, job=row.name)]
        if row.heading == "tasks":
            fields = merged(
                shared[key].only(TASK_FIELDS & shared[key].keys() - {*KINDS}), merged(*layers)
            )
        else:
            own = _layered(layers)
            fields = merged(_applicable(shared[key], own), own)
        if fields.get("name", row.name) != row.name:
            message = (
                f"A {row.heading[:-1]} is named by its key under `{row.heading}:`. Remove `name`."
            )
            problems.add(fields.at["name"], message, row.name)
        fields.put("name", row.name, row.origin)
        unreadable = row.unreadable
        if "defaults" in environment.project.doubtful:
            unreadable |= EVERY_FIELD - fields.keys()
        rows.append(Row(row.name, row.origin, fields, unreadable=unreadable, heading=row.heading))
    return rows


def _overrides(jobs: Jobs, environment: Environment, problems: Findings) -> dict[str, Fields]:
    found = {one: mapping(environment.overrides, one, problems) for one in ("loads", "tasks")}
    for heading, overrides in found.items():
        for name, origin in overrides.at.items():
            if name not in jobs.rows and not jobs.may_hold(name):
                problems.add(origin, f"There is no job {name!r} to override. {jobs.hint(name)}")
            elif name in jobs.rows and (its := jobs.rows[name].heading) != heading:
                problems.add(origin, f"{name!r} is a {its[:-1]}. Override it under `{its}:`.")
    return found


def draft_task(row: Row, problems: Findings) -> Draft[Task]:
    fields = with_typed_parameters(row.fields, problems, row.name)
    return draft(Task, fields, row.origin, problems, job=row.name, reported=row.unreadable)


def draft_load(row: Row, connections: Connections, problems: Findings) -> Draft[Load]:
    reported = set(row.unreadable)
    absent = [role for role in ROLES if row.fields.get(role) is None and role not in reported]
    for role in absent:
        choices = _choices(role, row.fields, connections)
        if choices and len(choices) == 1:
            row.fields.put(role, choices[0], row.origin)
            continue
        if choices is not None and role not in _misspelt(row.fields):
            problems.add(row.origin, _not_inferred(role, choices), row.name)
        reported.add(role)
    _depend_on_parent(row)
    return draft(Load, row.fields, row.origin, problems, job=row.name, reported=reported)


def _depend_on_parent(row: Row) -> None:
    """A child endpoint waits for its parent without saying so."""
    endpoint, given = row.fields.get("endpoint"), as_list(row.fields.get("depends_on") or ())
    parent = endpoint.get("parent") if isinstance(endpoint, Fields) else None
    if isinstance(parent, str) and isinstance(given, list | tuple) and parent not in given:
        origin = row.fields.at.get("depends_on") or row.fields["endpoint"].at["parent"]
        row.fields.put("depends_on", placed([*given, parent], origin), origin)


def _misspelt(fields: Fields) -> set[str]:
    unknown = fields.keys() - LOAD_FIELDS - {"name"}
    return {meant for name in unknown for meant in meant_fields(name, sorted(LOAD_FIELDS))}


def _check_defaults(defaults: Fields, problems: Findings) -> None:
    """By themselves too, since no job may use them yet."""
    for name in defaults.only(_NEVER_DEFAULTS):
        problems.add(defaults.at[name], f"`{name}` cannot have a default. Give it on the job.")
    if for_loads := defaults.without((*_NEVER_DEFAULTS, *_FOR_TASKS)):
        draft(Load, _layered([for_loads]), TOP, problems, partial=True)
    if for_tasks := defaults.only(_FOR_TASKS):
        draft(Task, with_typed_parameters(for_tasks, problems), TOP, problems, partial=True)


def _layered(layers: Iterable[Fields]) -> Fields:
    result = Fields()
    for layer in filter(None, layers):
        masks = as_masks(layer.get("mask"))
        if isinstance(masks, dict) and not isinstance(layer["mask"], Fields):
            # As a mapping, so that a job's list adds to the default masks and lifts none.
            layer = merged(layer.without(["mask"]), placed({"mask": masks}, layer.at["mask"]))
        result = (
            merged(result, _with_nested_format(layer)) if result else _with_nested_format(layer)
        )
    return result


def _with_nested_format(layer: Fields) -> Fields:
    """`format: csv`, and `sheet` beside `files`, in the one form that merges by key."""
    given = layer.get("format")
    if isinstance(given, str):
        layer = merged(layer, placed({"format": {"type": given}}, layer.at["format"]))
    flat = layer.only([name for name in layer if name in FLAT_FORMAT_FIELDS])
    if not flat or isinstance(given, list):
        return layer.without(flat) if flat else layer
    nested = Fields()
    nested.put("format", flat, next(iter(flat.at.values())))
    return merged(layer.without(flat), nested)


def _applicable(defaults: Fields, own: Fields) -> Fields:
    """Without the defaults that this load's pattern has no use for."""

    def given(name: str) -> object:
        return own.get(name, defaults.get(name))

    pattern = str(given("pattern"))
    unused = ["schema", "partition", "start_at", "lookback"] if given("files") else ["format"]
    if given("endpoint"):
        unused += ["schema", "partition"]
    if pattern in WHOLE_READS:
        unused.append("watermark")
    if pattern not in TAKE_CHANGES or isinstance(own.get("changes"), str):
        unused.append("changes")
    if pattern in TAKE_CHANGES and isinstance(given("changes"), Fields):
        unused.append("deletes_every")
    elif pattern == "cdc_merge" or (pattern in TAKE_CHANGES and given("changes")):
        unused += ["watermark", *WINDOW_FIELDS]
    elif pattern in WHOLE_READS or not given("pattern") or not given("watermark"):
        unused += WINDOW_FIELDS
    if pattern in NEVER_MERGE or not given("pattern"):
        unused += ["deletes", "deletes_every"]
    if not scans_for_deletes(given("deletes"), given("deleted_flag")):
        unused.append("deletes_every")
    unused += _FOR_TASKS
    if not defaults.keys().isdisjoint(unused):
        defaults = defaults.without(unused)
    shared, its = defaults.get("format"), own.get("format")
    if isinstance(shared, Fields) and isinstance(its, Fields):
        suited = shared.without(unused_settings(its.get("type")))
        origin, defaults = defaults.at["format"], defaults.without(["format"])
        defaults.put("format", suited, origin)
    return defaults


def scans_for_deletes(deletes: object, deleted_flag: object) -> bool:
    """Of a load that reads by a watermark."""
    return not deleted_flag and deletes is not None and lower_case(deletes) != "ignore"


def _choices(role: str, fields: Fields, connections: Connections) -> list[str] | None:
    """The connections that could fill an omitted role. None if other faults hide the answer."""
    kinds = {name: one.spec.type for name, one in connections.drafts.items() if one}
    if not connections.complete or len(kinds) < len(connections.drafts):
        return None
    other_role = "target" if role == "source" else "source"
    others = [name for name, kind in kinds.items() if ROLES[other_role](kind)]
    other = fields.get(other_role) or (others[0] if len(others) == 1 else None)
    if other is not None and str(other) not in kinds:
        return None
    return [name for name, kind in kinds.items() if ROLES[role](kind) and name != other]


def _not_inferred(role: str, choices: Collection[str]) -> str:
    if not choices:
        return f"`{role}` is missing, and no connection is left to be one. Add it to `connections`."
    return (
        f"`{role}` is missing, and could be any of: {', '.join(choices)}. "
        "Name one here, or under `defaults`."
    )
