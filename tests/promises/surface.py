"""All that a program may rely on, a line each. Add to the list: python -m tests.promises.surface"""

import dataclasses
import inspect
import re
import sqlite3
import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

from loadbook import Project
from loadbook.control.views import VIEWS
from loadbook.web.app import PAGES
from tests.cli.reference import COMMANDS
from tests.promises import story
from tests.promises.results import OF_VALUES, returned_by

PROMISED = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = ("loadbook", "loadbook.airflow", "loadbook.plugins", "loadbook.plugins.testing")
# Each with its exit status, in the story's project.
ASKED = {
    "validate": 0,
    "status": 0,
    "log": 0,
    "history": 0,
    "why late": 0,
    "why orders --key 1": 0,
    "report": 0,
    "alerts": 0,
    "rejects stock": 0,
    "rejects stock --retry": 0,
    "metrics": 0,
    "export {folder}/exported": 0,
    "discover shop": 0,
    "verify -s orders": 0,
    "plan": 2,
    "unpause held": 0,
    "pause held": 0,
    "rollback orders --run 2": 0,
    "backfill orders --from 2024-01-01 --to 2024-01-02": 0,
    "reset clicks": 0,
    "maintain -s orders": 0,
    "run --resume": 1,
    "run --due": 2,
    "stop": 0,
}
# Then with these added, which fill the lists that were empty. The secret is unset: nothing is sent.
LATER_SITE = """\
batches: {default: {schedule: "@daily"}}
alerts: {on_call: {via: hook}}
"""
LATER_CONNECTION = "connections:\n  hook: {type: webhook, url: {secret: NEVER_SET}}\n"
ASKED_LATER = {"plan": 2, "run --due": 1, "alerts": 0, "status": 0}
_REPEATS_OTHER_FIELDS = ("environments", "defaults")


def promised():
    return set(PROMISED.read_text(encoding="utf-8").splitlines())


def offered(path):
    folder = story.tell(path)
    lines = {f"route {route}" for route in PAGES}
    lines.update(f"metric {name}" for name in re.findall(r"# TYPE (.*)", folder("metrics").out))
    schema = folder("schema").json
    lines.update(_python(), _commands(), _views(path), _fields(schema, schema["$defs"], ""))
    lines.update(_answers(folder, ASKED))
    site = story.SITE.replace("connections:\n", LATER_CONNECTION)
    folder.write("loadbook.yaml", site + LATER_SITE)
    folder.edit("jobs/shop.yaml", "sla: 2d", "sla: 3d")
    lines.update(_answers(folder, ASKED_LATER))
    return lines


def _answers(folder, asked):
    for command, status in asked.items():
        document = folder(f"{command.format(folder=folder.path)} --json", status).json
        yield from (f"json {command.split()[0]} {key}" for key in _keys(document, ""))


def _python():
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield from _members(getattr(module, name), f"python {module.__name__}.{name}")
    for name, method in inspect.getmembers(Project, inspect.isfunction):
        if not name.startswith("_"):  # a command prints these fields as its JSON
            yield from (f"result {name} {path}" for path in returned_by(method))


def _members(thing, name):
    yield name
    if inspect.isroutine(thing):
        yield from _parameters(thing, name)
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        if dataclasses.is_dataclass(thing):
            public = (field for field in dataclasses.fields(thing) if field.name[0] != "_")
            yield from (f"{name}.{field.name}" for field in public)
        yield from (f"{name}.{field}" for field in getattr(thing, "model_fields", ()))
        is_value = dataclasses.is_dataclass(thing) or hasattr(thing, "model_fields")
        for owner in (one for one in thing.__mro__ if one.__module__.startswith("loadbook")):
            for member, value in vars(owner).items():
                if is_value and thing is not Project and member not in OF_VALUES:
                    continue
                if not member.startswith("_") and (callable(value) or hasattr(value, "__get__")):
                    yield from _members(getattr(thing, member), f"{name}.{member}")


def _parameters(function, name):
    """A new required parameter breaks callers, so the required ones share a line."""
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    named = [one for one in given if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    yield f"{name}({', '.join(one.name for one in named if one.default is one.empty)})"
    for place, one in enumerate(named, 1):
        yield f"{name} takes {one.name}" + ("" if one.kind == one.KEYWORD_ONLY else f" as #{place}")


def _commands():
    for name, command in COMMANDS.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        yield f"command {name} needs {sum(one.required for one in command.params)}"
        yield from (f"command {name} argument #{place + 1}" for place in range(len(arguments)))
        for option in command.params:
            if option not in arguments and not option.hidden:
                yield from (f"command {name} {flag}" for flag in option.opts)


def _views(path):
    with closing(sqlite3.connect(path / ".loadbook" / "control.db")) as control:
        for view in VIEWS:
            columns = control.execute(f"SELECT * FROM {view}").description
            yield from (f"view {view}.{column[0]}" for column in columns)


def _fields(node, definitions, path):
    if not isinstance(node, dict):
        return
    if reference := node.get("$ref"):
        yield from _fields(definitions[reference.rpartition("/")[2]], definitions, path)
    words = [*node.get("enum", ()), node.get("const")]
    yield from (f"spec {path} = {word}" for word in words if word is not None)
    for name, field in node.get("properties", {}).items():
        inner = f"{path}.{name}".lstrip(".")
        yield f"spec {inner}"
        if inner != "control" and not path.startswith(_REPEATS_OTHER_FIELDS):
            yield from _fields(field, definitions, inner)
    yield from _fields(node.get("additionalProperties"), definitions, f"{path}.*")
    if "if" in node:
        kind = node["if"]["properties"]["type"]["const"]
        yield from _fields(node["then"], definitions, f"{path}[{kind}]")
    ways = [way for key in ("anyOf", "oneOf", "allOf") for way in node.get(key, ())]
    for way in (*ways, node.get("items")):
        yield from _fields(way, definitions, path)


def _keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in ("spec", "fields"):  # keyed by the spec's own fields
                yield from _keys(item, f"{path}.{key}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        every = promised() | offered(Path(scratch))
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(every)), encoding="utf-8")
