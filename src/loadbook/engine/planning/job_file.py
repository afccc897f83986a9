"""Put proposed loads in a source's job file, after trying them on a copy of the specs."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadbook.engine.planning.proposals import Proposal
from loadbook.engine.planning.workspace import Workspace
from loadbook.errors import LoadbookError, suggest
from loadbook.spec.connections import TARGET_TYPES
from loadbook.spec.files import Checked
from loadbook.spec.project import Specs
from loadbook.spec.writing import add_loads, yaml_lines


@dataclass(frozen=True)
class JobFile:
    workspace: Workspace
    source: str
    target: str
    stage: str | None

    @property
    def name(self) -> str:
        stem = re.sub(r"[^\w -]", "_", self.source)  # a connection's name may hold a slash
        return f"jobs/{stem}.yaml"

    def trial(self, proposals: Sequence[Proposal]) -> Checked:
        """The specs as they would be, with every default that would apply."""
        folder = self.workspace.folder
        with tempfile.TemporaryDirectory() as name:
            copy = Path(name)
            shutil.copyfile(folder / "loadbook.yaml", copy / "loadbook.yaml")
            for file in _spec_files(folder / "jobs"):
                twin = copy / file.relative_to(folder)
                twin.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, twin)
            try:
                self._write(copy, proposals)
            except LoadbookError as error:
                raise LoadbookError(str(error).replace(name, str(folder))) from None
            return self.workspace.check_files(copy)

    def write(self, proposals: Sequence[Proposal]) -> None:
        self._write(self.workspace.folder, proposals)

    def with_paging(self, proposal: Proposal) -> str:
        """How to write the load of an endpoint that pages, which `add` cannot."""
        endpoint = {"path": proposal.table, "paging": {"type": "page"}}
        fields = {"source": self.source, "target": self.target, **self._fields(proposal)}
        lines = yaml_lines({"loads": {proposal.name: fields | {"endpoint": endpoint}}}, levels=3)
        advice = (
            f"`add` cannot write `paging`, so put this in {self.name}. If the API does not number "
            "its pages, use {type: offset}, {type: link} or {type: cursor, next: FIELD}."
        )
        return "\n".join([advice, *lines])

    def _write(self, folder: Path, proposals: Sequence[Proposal]) -> None:
        loads = {proposal.name: self._fields(proposal) for proposal in proposals}
        add_loads(folder / self.name, loads, {"source": self.source, "target": self.target})

    def _fields(self, proposal: Proposal) -> dict[str, Any]:
        schema, table = proposal.schema, proposal.table
        if schema and "." not in schema + table:
            schema, table = None, f"{schema}.{table}"
        watermark = proposal.watermark
        fields = {
            "schema": schema,
            proposal.reads: table,
            "stage": self.stage,
            "pattern": proposal.pattern,
            "keys": list(proposal.keys),
            "watermark": watermark[0] if len(watermark) == 1 else list(watermark),
        }
        return {name: value for name, value in fields.items() if value}


def _spec_files(jobs: Path) -> list[Path]:
    found = (file for file in jobs.rglob("[!.]*") if file.is_file())
    return [file for file in found if file.suffix.lower() in (".yaml", ".yml", ".csv")]


def choose_target(specs: Specs, source: str, named: str | None) -> str:
    """The named one, or the only connection that could be meant."""
    usable = [name for name, one in specs.connections.items() if one.type in TARGET_TYPES]
    if named is not None:
        if named not in usable:
            raise LoadbookError(f"{named!r} is not a target connection. {suggest(named, usable)}")
        return named
    targets = {job.target for job in specs.loads.values()}
    only_read = {job.source for job in specs.loads.values()} - targets
    choices = [
        name
        for name in usable
        if name != source and name not in only_read and specs.connections[name].enabled
    ]
    # Beside a lake, a database server that nothing is loaded into is one more source.
    likely = [n for n in choices if n in targets or specs.connections[n].type != "postgres"]
    choices = likely or choices
    if not choices:
        raise LoadbookError(
            "There is no connection to load into. Name one with --target, or add one under "
            "`connections:` in loadbook.yaml, such as `lake: {type: delta, path: lake}`."
        )
    if len(choices) > 1:
        raise LoadbookError(
            f"Name the connection to load into with --target: {', '.join(choices)}."
        )
    return choices[0]
