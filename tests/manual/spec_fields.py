"""Write docs/spec-fields.md from the JSON Schema: python -m tests.manual.spec_fields"""

import re

from loadbook.spec.json_schema import json_schema
from loadbook.spec.values import DURATION, Spec
from tests.manual.pages import ROOT, table

PAGE = ROOT / "docs" / "spec-fields.md"
SCHEMA = json_schema()
HEADINGS = ["Field", "Takes", "Meaning"]
OPENING = """\
# Spec fields

<!-- Written by `python -m tests.manual.spec_fields`. Change the descriptions in spec/. -->

Every field of `loadbook.yaml` and of a job file, as `loadbook schema` gives them to an editor.
[Specs](specs.md) says how they combine. A duration reads `90s`, `15m`, `2h` or `3d`, and a secret
is `{secret: NAME}`. Where a list is expected, one value will do.
"""
# Heading: the schema's definitions that it describes. Those under one heading share its fields,
# and a later heading leaves out what an earlier one has said of its definitions.
PARTS = {
    "## Project": ["Project"],
    "### Environment": ["Environment"],
    "### Stage": ["Stage"],
    "### Batch": ["Batch"],
    "### Alert rule": ["Alert"],
    "### Job table": ["JobTable"],
    "### Spark": ["Spark"],
    "### Lineage": ["Lineage"],
    "## Jobs": ["Load", "Task"],
    "### Task": ["Task"],
    "### Load": ["Load"],
    "### Expect": ["Expect"],
    "### Partition": ["Partition"],
    "### Change table": ["ChangeTable"],
    "### Operation codes": ["Codes"],
    "### Endpoint": ["Endpoint"],
    "### Paging": ["Paging"],
    "### Since": ["Since"],
    "### File format": ["Format"],
    "## Connections": ["*Connection"],
    "### Database files": ["SqliteConnection", "DuckdbConnection"],
    "### Database servers": [
        f"{kind}Connection" for kind in ("Postgres", "Mysql", "SqlServer", "Oracle")
    ],
    "#### SQL Server": ["SqlServerConnection"],
    "### SQLAlchemy": ["SqlalchemyConnection"],
    "### Lakes and folders": ["DeltaConnection", "FilesConnection"],
    "### APIs": ["RestConnection"],
    "### Remote services": [
        f"{kind}Connection" for kind in ("DataFactory", "Synapse", "Fabric", "Databricks")
    ],
    "#### Data Factory": ["DataFactoryConnection"],
    "#### Synapse": ["SynapseConnection"],
    "#### Fabric": ["FabricConnection"],
    "#### Databricks": ["DatabricksConnection"],
    "### Mail": ["SmtpConnection"],
    "### Chat and webhooks": ["SlackConnection", "TeamsConnection", "WebhookConnection"],
    "## Secret stores": [],
    "## Signing in": [],
    "### SQL Server sign-in": ["SqlServerAuth"],
    "### Databricks OAuth": ["DatabricksOAuth"],
}
# These headings have one table for all their types.
TYPES = {
    "## Secret stores": ["FilesStore", "VaultStore", "KeyVaultStore", "DatabricksStore"],
    "## Signing in": [
        *("BasicAuth", "BearerAuth", "ApiKeyAuth", "OAuth2", "KeyAuth", "SasAuth"),
        *("ServicePrincipalAuth", "ManagedIdentityAuth", "VaultToken", "VaultAppRole"),
    ],
}
# Given once, with the types that take them.
SHARED = ("timezone", "max_parallel", "request_timeout", "rate_limit")
NOTES = {
    "### Environment": "It may override any field of the [project](#project) but `name`.",
    "## Jobs": "Loads and tasks both have these. `defaults` takes the fields of either.",
    "## Connections": "Every connection has a `type`, from those below, and these fields.",
    "## Secret stores": "`{type: env}`, the default, and `{type: airflow}` take no other field.",
    "## Signing in": "What `auth` may hold. Each connection and store lists its own ways.",
}
LINKS = {
    **{
        names[0]: f"[{title}](#{title.lower().replace(' ', '-')})"
        for heading, names in PARTS.items()
        if len(names) == 1 and (title := heading.lstrip("# "))
    },
    "Secret": "secret",
    "Connection": "[Connection](#connections)",
    "Defaults": "[Job](#jobs)",
}
# Required of the models, and filled in by the reader.
INFERRED = {("Load", name) for name in ("source", "target", "table", "stage")}
INFERRED |= {("Batch", "stages")}
WORDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "boolean"}


def page():
    fields = {name: dict(one["properties"]) for name, one in SCHEMA["$defs"].items()}
    fields["Project"] = dict(SCHEMA["properties"])
    fields["Environment"] = {"protected": fields["Environment"]["protected"]}
    for name in ("Secret", "Defaults", "Connection"):
        del fields[name]
    types = {name: _forms(one.pop("type")) for name, one in fields.items() if _is_typed(name, one)}
    text = OPENING
    for heading, names in PARTS.items():
        if names == ["*Connection"]:
            every = [name for name in fields if name.endswith("Connection")]
            parts = [_table(every, fields), "Several types take these.", _shared(every, fields)]
        elif heading in TYPES:
            rows = [
                ["" if place else types[name][0], *row]
                for name in TYPES[heading]
                for place, row in enumerate(_rows([name], fields))
            ]
            parts = [table(["`type`", *HEADINGS], rows)]
        else:
            kinds = [kind for name in names for kind in types.get(name, ())]
            parts = [kinds and f"`type`: {', '.join(kinds)}", _table(names, fields)]
        text += "".join(
            f"\n{one.rstrip()}\n" for one in (heading, NOTES.get(heading), *parts) if one
        )
    unplaced = {name: list(left) for name, left in fields.items() if left}
    assert not unplaced, f"Give these a place in PARTS: {unplaced}"
    return text


def _is_typed(name, fields):
    return "type" in fields and name not in ("Format", "Paging")


def _table(names, fields):
    rows = list(_rows(names, fields))
    return rows and table(HEADINGS, rows)


def _rows(names, fields):
    """Of the fields that these definitions have in common, which it takes out of `fields`."""
    for name, field in list(fields[names[0]].items()) if names else ():
        if all(fields[other].get(name) == field for other in names):
            meaning = f"{_meaning(name, field)} {_default(names[0], name, field)}".strip()
            yield [f"`{name}`", ", ".join(_forms(field)), meaning]
            for other in names:
                del fields[other][name]


def _shared(names, fields):
    rows = []
    for name in SHARED:
        having = {one: fields[one].pop(name) for one in names if name in fields[one]}
        by_default = {}
        for one, field in having.items():
            by_default.setdefault(field.get("default"), []).append(_type_of(one))
        first = having.get("RestConnection") or next(iter(having.values()))
        if len(having) > len(names) / 2:
            where = "all but " + ", ".join(_type_of(one) for one in names if one not in having)
        else:
            where = "; ".join(
                ", ".join(kinds) + (f" (`{default}`)" if default else "")
                for default, kinds in by_default.items()
            )
        rows.append([f"`{name}`", ", ".join(_forms(first)), _meaning(name, first), where])
    return table([*HEADINGS, "Types, with any default"], rows)


def _type_of(definition):
    return _models()[definition].model_fields["type"].default


def _forms(field):
    if "$ref" in field:
        return [_link(field["$ref"].rpartition("/")[2])]
    if "anyOf" in field:
        forms = dict.fromkeys(form for one in field["anyOf"] for form in _forms(one))
        return [form for form in forms if form != "text" or "list" not in forms]
    if "enum" in field or "const" in field:
        values = field.get("enum") or [field["const"]]
        return [f"`{value}`" for value in values if value]
    if field.get("pattern") == DURATION["pattern"]:
        return ["duration"]
    kind = field.get("type", "string")
    kind = kind if isinstance(kind, str) else kind[0]
    if kind in ("array", "object"):
        inner = field.get("items") or field.get("additionalProperties")
        links = [form for form in _forms(inner) if "](" in form] if isinstance(inner, dict) else []
        return [" of ".join(["list" if kind == "array" else "mapping", *links[:1]])]
    return [] if kind == "null" else [WORDS[kind]]


def _link(definition):
    if definition in LINKS:
        return LINKS[definition]
    [kind, *_] = _forms(SCHEMA["$defs"][definition]["properties"]["type"])
    return f"[{kind}](#{'secret-stores' if definition.endswith('Store') else 'signing-in'})"


def _default(definition, name, field):
    model = _models().get(definition)
    declared = model and {info.alias or key: info for key, info in model.model_fields.items()}
    if declared and declared[name].is_required() and (definition, name) not in INFERRED:
        return "Required."
    value = field.get("default")
    if value in (None, "", [], "0d") or isinstance(value, dict):
        return ""
    if isinstance(value, list):
        return f"Default: `[{', '.join(value)}]`."
    return f"Default: `{str(value).lower() if isinstance(value, bool) else value}`."


def _models(model=Spec):
    found = {model.__name__: model} if model.__module__.startswith("loadbook.spec") else {}
    for child in model.__subclasses__():
        found |= _models(child)
    return found


def _meaning(name, field):
    assert field.get("description"), f"Describe the field {name}."
    return re.sub(r"([*<])", r"\\\1", field["description"])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
