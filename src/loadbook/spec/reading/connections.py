"""Read connections, the control database and the secret store, and refuse literal passwords."""

from dataclasses import dataclass

from loadbook.errors import suggest
from loadbook.spec.connections import (
    Connection,
    PluginConnection,
    connection_model,
    every_connection_type,
)
from loadbook.spec.passwords import names_a_secret, passwords_in
from loadbook.spec.patterns import SOURCE_GROUP, plugin_names
from loadbook.spec.problems import Origin
from loadbook.spec.reading.drafts import NAME_A_SECRET, Draft, draft
from loadbook.spec.reading.report import Findings
from loadbook.spec.reading.tree import Fields, merged, placed, walk
from loadbook.spec.reading.written import TOP, Section, is_misshapen, mapping
from loadbook.spec.stores import SecretStore, store_model
from loadbook.spec.values import Secret, readable_name

CONTROL_TYPES = ("sqlite", "postgres")
DEFAULT_CONTROL = {"type": "sqlite", "path": ".loadbook/control.db"}
_OTHER_TYPE_NAMES = {
    "mariadb": "mysql",
    "mssql": "sqlserver",
    "pg": "postgres",
    "adf": "data_factory",
    "mail": "smtp",
    "email": "smtp",
}


@dataclass(frozen=True)
class Connections:
    drafts: dict[str, Draft[Connection] | None]  # None where even the type is in doubt
    complete: bool  # or else an unknown name may be one that could not be read


def read_connections(project: Section, problems: Findings) -> Connections:
    given = mapping(project.fields, "connections", problems)
    drafts: dict[str, Draft[Connection] | None] = {}
    for name, origin in given.at.items():
        try:
            readable_name(name)
        except ValueError as error:
            problems.add(origin, f"A connection's name: {error}")
        fields = mapping(given, name, problems)
        drafts[name] = None if is_misshapen(given, name) else _connection(fields, origin, problems)
    lost = "connections" in project.doubtful or is_misshapen(project.fields, "connections")
    return Connections(drafts, complete=not lost)


def read_control(project: Fields, problems: Findings) -> Connection | None:
    fields, origin = mapping(project, "control", problems), project.at.get("control", TOP)
    kind = fields.get("type") or "sqlite"
    if kind not in CONTROL_TYPES:
        refuse_passwords(fields, problems)
        message = "The control database must be of type sqlite or postgres. Choose one of those."
        problems.add(fields.at["type"], message)
        return None
    if "host" in fields and not fields.get("type"):
        refuse_passwords(fields, problems)
        problems.add(origin, "`control` names a host but no type. Add `type: postgres`.")
        return None
    if kind == "sqlite":
        fields = merged(placed(DEFAULT_CONTROL, origin), fields)
    else:  # an environment's server, in place of a file whose type went without saying
        fields = fields.without(["path"])
    for name in ("enabled", "timezone", "max_parallel"):
        if fields.get(name) is not None:
            message = f"`{name}` has no effect on the control database. Remove it."
            problems.add(fields.at[name], message)
    control = _connection(fields, origin, problems)
    return control.spec if control else None


def read_secret_store(project: Fields, problems: Findings) -> SecretStore:
    fields = mapping(project, "secrets", problems)
    origin, literal = project.at.get("secrets", TOP), refuse_passwords(fields, problems)
    model = store_model(fields.get("type"))
    if model is SecretStore and fields.get("type") not in (None, "env"):
        fields = fields.only(["type"])  # the rest may suit the type that was meant
    return draft(model, fields, origin, problems, reported=literal).spec


def refuse_passwords(fields: object, problems: Findings) -> set[str]:
    """Report each secret's value, without repeating it. Returns the fields that hold one."""
    faulty = set()
    for trail, value, origin in walk(fields):
        names = [step for step in trail if isinstance(step, str)]
        if not isinstance(value, str) or names in ([], ["description"]):
            continue
        if names[-1] == "secret" and len(names) > 1:
            if _is_secret_name(value):
                continue
            message = f"`{'.'.join(names)}` takes a name, never the value. {NAME_A_SECRET}"
        elif names_a_secret(names[-1]):
            message = f"`{'.'.join(names)}` is a literal password. {NAME_A_SECRET}"
        elif passwords_in(value):
            message = (
                f"`{'.'.join(names)}` holds a literal password. Move it to `password: "
                "{secret: NAME}`, or make the whole field {secret: NAME}."
            )
        elif "${" in value:
            message = (
                f"`{'.'.join(names)}`: ${{...}} is not expanded. Use `environments`, or a secret."
            )
        else:
            continue
        problems.add(origin, message)
        faulty.add(names[0])
    return faulty


def _is_secret_name(text: str) -> bool:
    try:
        Secret(secret=text)
    except ValueError:
        return False
    return True


def _connection(fields: Fields, origin: Origin, problems: Findings) -> Draft[Connection] | None:
    literal = refuse_passwords(fields, problems)
    model = _model(fields, origin, problems)
    if model is None:
        return None
    if literal:  # in {password: a,b} the end of the password reads as a field without a value
        fields = fields.without([name for name, value in fields.items() if value is None])
    found = draft(model, fields, origin, problems, reported=literal)
    if found.sound("path") and getattr(found.spec, "path", None) == "":
        problems.add(found.at("path"), "`path` is empty. Name a file or folder.")
    return found


def _model(fields: Fields, origin: Origin, problems: Findings) -> type[Connection] | None:
    kind = fields.get("type")
    if isinstance(kind, str) and (model := connection_model(kind)):
        return model
    plugins = plugin_names(SOURCE_GROUP)
    known = [*every_connection_type(), *sorted(plugins)]
    if not isinstance(kind, str):
        message = f"This connection needs a `type`. Add one of: {', '.join(known)}."
    elif kind in plugins:
        return PluginConnection
    else:
        hint = suggest(_OTHER_TYPE_NAMES.get(kind, kind), known)
        message = f"{kind!r} is not a type of connection. {hint}"
    problems.add(fields.at.get("type", origin), message)
    return None
