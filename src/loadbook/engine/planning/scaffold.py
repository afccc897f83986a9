"""Write a new project."""

import re
from collections.abc import Callable
from pathlib import Path

from loadbook.errors import LoadbookError

_PROJECT = """\
# A loadbook project. Loads go in jobs/, as YAML or CSV. Relative paths start at this folder.
name: "{name}"

connections:
  # Where tables land: each becomes a Delta table in lake/<its name>.
  lake: {{type: delta, path: lake}}

{source}
defaults: {{target: lake}}

# Stages run in order, and the jobs of a stage in parallel. By default there is one stage.
# stages: [raw, detail]

# A batch is a list of stages. By default there is one, named `default`, with every stage.
# batches:
#   nightly: {{stages: [raw, detail], schedule: "0 3 * * *", timezone: Europe/London}}

# Published specs and the record of every run. A team shares one in PostgreSQL.
# control: {{type: sqlite, path: .loadbook/control.db}}

# Each environment has its own state and overrides by key. The default is dev.
# environments:
#   prod:
#     protected: true                   # only `loadbook apply` publishes changes
#     connections:
#       lake: {{path: lake_prod}}
"""

_NO_SOURCE = """\
  # Name a source here. Then `loadbook discover shop --write` proposes a load for each table.
  # shop: {type: sqlite, path: shop.sqlite}
  # crm:
  #   type: postgres                    # also mysql, sqlserver, oracle, duckdb, sqlalchemy
  #   host: localhost
  #   database: crm
  #   user: reader
  #   password: {secret: CRM_PASSWORD}  # a name: the value is in that variable, or in .env
  #   max_parallel: 4
"""

_EXAMPLE = """\
# One entry per table. `loadbook add shop Invoice` checks a load and writes it for you.
#
# defaults: {source: shop, target: lake}    # for this file
# loads:
#   artist: {table: Artist}                 # reloaded whole on every run
#   invoice:
#     table: Invoice
#     pattern: incremental_by_watermark     # reads only what changed
#     keys: [InvoiceId]
#     watermark: UpdatedAt
"""

_IGNORED = (".loadbook/", ".env", "/lake/")


def write_project(
    folder: Path, source: str | None = None, ask_password: Callable[[str], str] | None = None
) -> None:
    """Nothing is written unless `source` can be read. Of files that are already there, only
    .gitignore and .env are touched, and only added to."""
    project = folder / "loadbook.yaml"
    if project.exists():
        raise LoadbookError(f"{folder} is already a project. Name another folder for a new one.")
    connection = _NO_SOURCE if source is None else _connection(folder, source, ask_password)
    plain = re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")[:50]
    name = plain if plain[:1].isalpha() else f"loads_{plain}".rstrip("_")
    (folder / "jobs").mkdir(parents=True, exist_ok=True)
    project.write_text(_PROJECT.format(name=name, source=connection), encoding="utf-8")
    if source is None and not any((folder / "jobs").iterdir()):
        (folder / "jobs" / "example.yaml").write_text(_EXAMPLE, encoding="utf-8")
    ignore_state(folder)


def _connection(folder: Path, source: str, ask_password: Callable[[str], str] | None) -> str:
    """Its lines of loadbook.yaml, with its secrets put away."""
    from loadbook.engine.planning.first_source import first_source
    from loadbook.secrets.variables import Variables
    from loadbook.spec.writing import yaml_lines

    try:
        first = first_source(source, folder, ask_password)
    except LoadbookError as error:
        raise LoadbookError(f"{error} Nothing was written.") from None
    folder.mkdir(parents=True, exist_ok=True)
    ignore_state(folder)  # before there is a secret to keep out of git
    for name, value in first.secrets.items():
        Variables(folder).add(name, value)
    lines = yaml_lines({first.name: first.fields}, levels=1)
    if "password" in first.fields:
        lines[-1] += "  # a name: the value is in that variable, or in .env"
    return "".join(f"  {line}\n" for line in lines)


def ignore_state(folder: Path) -> None:
    """Keep state, secrets and loaded data out of git."""
    file = folder / ".gitignore"
    held = file.read_bytes() if file.exists() else b""
    if missing := [line for line in _IGNORED if line.encode() not in held.splitlines()]:
        start = b"\n" if held and not held.endswith(b"\n") else b""
        with file.open("ab") as stream:
            stream.write(start + "".join(f"{line}\n" for line in missing).encode())
