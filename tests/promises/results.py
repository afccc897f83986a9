"""The fields of what a method returns, read from its types, so that empty lists hide none."""

import ast
import dataclasses
import inspect
import sys
import typing
from functools import cache

# Of a result or a spec, only the fields and these are promised. Its other members are our own.
OF_VALUES = ("succeeded", "to_json", "counts", "path")


def returned_by(method):
    """Paths such as `.loads[].job`."""
    hint = eval(method.__annotations__["return"], _names(method.__module__))
    return set(_paths(hint, ""))


def _paths(hint, path):
    if dataclasses.is_dataclass(hint):
        yield from (f"{path}.{name}" for name in OF_VALUES if hasattr(hint, name))
        hints = {}
        for owner in reversed(hint.__mro__):
            hints |= {
                name: typing.get_type_hints(_holding(one), _names(owner.__module__))["it"]
                for name, one in inspect.get_annotations(owner).items()
            }
        for field in dataclasses.fields(hint):
            if not field.name.startswith("_"):
                yield f"{path}.{field.name}"
                yield from _paths(hints[field.name], f"{path}.{field.name}")
    origin = typing.get_origin(hint)
    is_list = inspect.isclass(origin) and hasattr(origin, "__iter__")
    for inner in typing.get_args(hint):
        yield from _paths(inner, path + "[]" * is_list)


def _holding(annotation):
    return type("Holder", (), {"__annotations__": {"it": annotation}})


@cache
def _names(module):
    """With those that it imports only for a type checker."""
    names = dict(vars(sys.modules[module]))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), names)
    return names
