import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from loadbook.errors import LoadbookError
from loadbook.spec.diff import diff
from loadbook.spec.documents import from_document, to_document
from loadbook.spec.files import read_site, read_specs
from loadbook.spec.json_schema import json_schema
from loadbook.spec.reading.rows import EVERY_FIELD
from loadbook.spec.writing import add_loads, export

MANUAL = (Path(__file__).parents[2] / "docs/specs.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```(?:yaml|csv)\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL))
ODD = """\
loads:
  "NO":
    source: crm
    target: lake
    schema: 010
    table: 'a "b" #c: d'
    pattern: scd2_merge
    keys: ["null", "1.10"]
    watermark: id
    lookback: 5
    deletes: hard
    deletes_every: 36h
    environments: [dev, prod]
    partition: {column: id, count: 4}
    mask: {a: hash, b: null}
    only: {c: [null, "null", ""], d: 1}
    expect: {max_shrink: 0.001%, min_rows: 0}
    description: "two\\nlines \\U0001F600"
"""


@pytest.fixture
def example(files):
    assert len(EXAMPLES) == 3
    for name, text in EXAMPLES.items():
        files.write(name, text)
    return files.write("jobs/odd.yaml", ODD)


@pytest.mark.parametrize("env", ["dev", "prod"])
def test_export_and_documents_round_trip(example, tmp_path, env):
    site, specs = read_site(example.folder, env), example.specs(env)
    stored = from_document(json.loads(json.dumps(to_document(specs))))
    assert stored == specs
    export(site, stored, tmp_path / "out")
    again = read_specs(tmp_path / "out", env)
    assert again.problems == []
    assert again.specs == specs
    assert read_site(tmp_path / "out", env) == site


@pytest.mark.parametrize("existing", ["loadbook.yaml", "jobs/other.csv"])
def test_export_writes_nothing_among_other_specs(example, tmp_path, existing):
    out = tmp_path / "out"
    (out / "jobs").mkdir(parents=True)
    (out / existing).write_text("mine")
    with pytest.raises(LoadbookError, match="overwrites nothing"):
        export(read_site(example.folder, None), example.specs(), out)
    assert [path.read_text() for path in out.rglob("*.*")] == ["mine"]


def test_a_document_follows_meaning_and_not_layout(files):
    first = to_document(files.loads("a: {table: A, timeout: 2h}", "b: {table: B}").specs())
    same = files.loads("b: {table: B, retries: 2}", "a: {timeout: 120m, table: A}").specs()
    other = files.loads("a: {table: A, timeout: 3h}", "b: {table: B}").specs()
    assert to_document(same) == first != to_document(other)


def test_diff(files):
    files.top("stages: [x, y]").loads("a: {table: A}", "b: {table: B}", "c: {table: C}")
    old = files.specs()
    files.top("stages: [x, y, z]").loads(
        "a: {table: A, keys: id}", "b2: {table: B, renamed_from: b}", "d: {table: D}"
    )
    assert list(map(str, diff(old, files.specs()))) == [
        "added stage z",
        'changed batch default (stages: ["x", "y"] -> ["x", "y", "z"])',
        'changed job a (keys: [] -> ["id"])',
        'renamed job b2 (name: "b" -> "b2"; renamed_from: null -> "b")',
        "added job d",
        "removed job c",
    ]
    assert diff(old, old) == []
    assert {one.change for one in diff(None, old)} == {"added"}
    swapped = diff(files.specs(), files.top("stages: [x, z, y]").specs())
    assert [one.fields for one in swapped[:2]] == [{"position": (3, 2)}, {"position": (2, 3)}]


@pytest.mark.parametrize(
    "before",
    [
        "# mine\n",
        "# mine\nloads:\n",
        "loads: {}  # mine",
        "loads: {a: {table: A}}  # mine\n",
        "loads:\n    a:\n        table: A  # mine\n\n# below\ndefaults: {owner: other}\n",
        "# mine\r\ndefaults: {owner: sales}\r\nloads:\r\n  a: {table: A}\r\n",
        "loads:\n  a:\n    table: A\n    description: |\n      # mine\n...\n",
    ],
)
def test_add_loads_keeps_what_the_file_says(files, before):
    old = files.write("jobs/a.yaml", before.encode()).specs().jobs
    file = files.folder / "jobs/a.yaml"
    add_loads(file, {"new": {"table": "NO", "keys": ["id"]}}, {"owner": "sales"})
    jobs = dict(files.specs().jobs)
    new = jobs.pop("new")
    assert (new.table, new.keys, new.owner, jobs) == ("NO", ("id",), "sales", old)
    assert "# mine" in file.read_text()
    assert file.read_bytes().count(b"\r\n") == (
        file.read_text().count("\n") if "\r" in before else 0
    )
    with pytest.raises(LoadbookError, match="already has a load named 'new'"):
        add_loads(file, {"new": {"table": "B"}}, {})


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.text(min_size=1).filter(lambda text: "{{" not in text) | st.sampled_from(["<<", "~", "-"])
)
def test_any_text_is_written_so_that_it_reads_back(files, text):
    file = files.folder / "jobs/new.yaml"
    file.unlink(missing_ok=True)
    add_loads(file, {"a": {"table": text, "cast": {text: "int"}}}, {"source": "shop"})
    job = files.specs().jobs["a"]
    assert (job.table, job.cast) == (text, {text: "int"})


@pytest.fixture(scope="module")
def schema():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLES["loadbook.yaml"],
        EXAMPLES["jobs/shop.yaml"],
        ODD,
        "stages: [1, {name: 2, enabled: false}]\nloads: {a: {stage: 1, mask: [a], partition: id}}",
        "connections: {a: {type: delta, path: x, auth: {type: sas, token: {secret: T}}}}",
    ],
)
def test_the_schema_accepts_good_files(schema, text):
    assert [error.message for error in schema.iter_errors(yaml.safe_load(text))] == []


@pytest.mark.parametrize(
    "text",
    [
        "lods: {}",
        "loads: {a: {tabel: A}}",
        "loads: {a: {pattern: merge}}",
        "defaults: {timeout: soon}",
        "connections: {a: {type: sqlite, host: x}}",
        "control: {type: delta}",
        "environments: {prod: {connections: {a: {password: literal}}}}",
    ],
)
def test_the_schema_refuses_bad_files(schema, text):
    assert not schema.is_valid(yaml.safe_load(text))


def test_every_field_of_a_job_is_described_in_the_schema():
    models = json_schema()["$defs"]
    fields = models["Load"]["properties"] | models["Task"]["properties"]
    assert {name for name, field in fields.items() if field["description"]} == EVERY_FIELD
