"""Gather what a project's files say, before any environment or default is applied."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from loadbook.errors import LoadbookError, suggest
from loadbook.spec.jobs import READS
from loadbook.spec.problems import Origin
from loadbook.spec.project import Settings
from loadbook.spec.reading.refusals import meant_fields, unknown_field
from loadbook.spec.reading.report import Findings, Report
from loadbook.spec.reading.rows import EVERY_FIELD, Row, csv_rows
from loadbook.spec.reading.tree import Fields
from loadbook.spec.reading.yaml_text import NotYaml, parse_yaml
from loadbook.spec.tasks import KINDS
from loadbook.spec.text import read_text

PROJECT_FILE = "loadbook.yaml"
TOP = Origin(PROJECT_FILE, 1)

JOB_FILE_FIELDS = ("defaults", "loads", "tasks")
OVERRIDABLE = (
    *("control", "secrets", "connections", "stages", "batches", "alerts", "job_tables"),
    *JOB_FILE_FIELDS,
    *Settings.model_fields,
)
PROJECT_FIELDS = ("name", "environments", *OVERRIDABLE)
_MAX_HINTS = 20
_NOTEPADS = (".csv.txt", ".yaml.txt", ".yml.txt")
_OTHER_TABLES = (".xlsx", ".xlsm", ".xls", ".ods", ".tsv", ".json", ".toml", *_NOTEPADS)


@dataclass
class Jobs:
    """The rows of every file and job table."""

    rows: dict[str, Row] = field(default_factory=dict)
    repeats: list[Row] = field(default_factory=list)  # still checked, field by field
    defaults: list[Fields] = field(default_factory=list)
    unread: list[str | None] = field(default_factory=list)  # the text, where there is one
    _hints: dict[str, str] = field(default_factory=dict)

    def add(self, rows: Sequence[Row], problems: Findings) -> None:
        for row in rows:
            first = self.rows.setdefault(row.name, row)
            if first is not row:
                message = f"The name {row.name!r} is repeated: it is also at {first.origin}."
                problems.add(row.origin, f"{message} Remove or rename one.", row.name)
                self.repeats.append(row)

    def hint(self, name: str) -> str:
        """Each search compares with every job, so a flood of wrong names gets only a few."""
        if name not in self._hints and len(self._hints) < _MAX_HINTS:
            self._hints[name] = suggest(name, self.rows)
        return self._hints.get(name, "Check its spelling.")

    def may_hold(self, mention: str) -> bool:
        """Whether something that could not be read might explain an unknown name."""
        words = re.findall(r"\w+", mention.rpartition(":")[2])
        return any(text is None or all(word in text for word in words) for text in self.unread)


@dataclass(frozen=True)
class Section:
    """A mapping with a fixed set of fields."""

    fields: Fields
    doubtful: frozenset[str] = frozenset()  # probably given, but misspelt or unreadable


def section(fields: Fields, known: Sequence[str], problems: Findings) -> Section:
    doubtful: set[str] = set()
    for name in fields:
        if name in known or name.startswith(("x-", "_")):  # a place to keep anchors
            continue
        if name in PROJECT_FIELDS:
            message = f"`{name}` does not belong here. Move it to the top of {PROJECT_FILE}."
        elif (
            known is JOB_FILE_FIELDS
            and isinstance(fields[name], Fields)
            and not fields[name].keys().isdisjoint((*READS, *KINDS))
        ):
            kind = "task" if fields[name].keys().isdisjoint(READS) else "load"
            message = f"{name!r} looks like a {kind}. Indent it under `{kind}s:`."
            doubtful.add(f"{kind}s")
        else:
            message = unknown_field(name, list(known))
        problems.add(fields.at[name], message)
        doubtful.update(meant_fields(name, list(known)))
    return Section(fields.only(known), frozenset(doubtful))


def mapping(parent: Fields, name: str, problems: Findings, job: str | None = None) -> Fields:
    """The mapping under a name: an empty one if there is none, or something else."""
    value = parent.get(name)
    if isinstance(value, Fields):
        return value
    if value:
        message = f"`{name}` must be a mapping: indented `name: value` lines, with no dashes."
        problems.add(parent.at[name], message, job)
    return Fields()


def is_misshapen(parent: Fields, name: str) -> bool:
    return bool(parent.get(name)) and not isinstance(parent[name], Fields)


def read_project_file(folder: Path, problems: Findings) -> tuple[Section, str | None]:
    """Its fields, all doubtful if it cannot be read, and its text."""
    text = _text(folder, PROJECT_FILE, problems)
    fields = None
    if text is not None:
        fields, found = _parsed_project_file(text)
        problems.update(found)
    if fields is None:
        return Section(Fields(), frozenset(PROJECT_FIELDS)), text
    return section(fields, PROJECT_FIELDS, problems), text


@lru_cache(maxsize=1)  # a command reads it twice: for its site, and then for its specs
def _parsed_project_file(text: str) -> tuple[Fields | None, Findings]:
    problems = Findings()
    return _yaml(text, PROJECT_FILE, problems), problems


def read_jobs(folder: Path, project: Section, project_text: str | None, report: Report) -> Jobs:
    jobs, problems = Jobs(), report.problems
    _add_jobs(jobs, project, Fields(), project_text, problems)
    for file in _job_files(folder, report):
        text = _text(folder, file, problems)
        if text is None:
            jobs.unread.append(None)
        elif not text.strip():
            report.warnings.add(Origin(file, 1), "This file is empty. Save it again, or remove it.")
        elif file.lower().endswith(".csv"):
            before = len(problems)
            jobs.add(csv_rows(text, file, problems), problems)
            if len(problems) > before:
                jobs.unread.append(text)
        elif (fields := _yaml(text, file, problems)) is None:
            jobs.unread.append(text)
        else:
            top = section(fields, JOB_FILE_FIELDS, problems)
            jobs.defaults.append(mapping(top.fields, "defaults", problems))
            _add_jobs(jobs, top, jobs.defaults[-1], text, problems)
    return jobs


def _add_jobs(
    jobs: Jobs, top: Section, defaults: Fields, text: str | None, problems: Findings
) -> None:
    lost_defaults = "defaults" in top.doubtful or is_misshapen(top.fields, "defaults")
    for heading in ("loads", "tasks"):
        named = mapping(top.fields, heading, problems)
        if heading in top.doubtful or is_misshapen(top.fields, heading):
            jobs.unread.append(text)
        for name, origin in named.at.items():
            fields = mapping(named, name, problems, job=name)
            lost = lost_defaults or is_misshapen(named, name)
            unreadable = EVERY_FIELD - fields.keys() if lost else frozenset()
            jobs.add([Row(name, origin, fields, defaults, unreadable, heading)], problems)


def _job_files(folder: Path, report: Report) -> Iterator[str]:
    def unlisted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            origin = Origin(Path(error.filename).relative_to(folder).as_posix(), 1)
            report.problems.add(origin, f"This cannot be read as a folder: {error.strerror}.")

    visited = set()
    for parent, folders, names in os.walk(folder / "jobs", onerror=unlisted, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(parent, name).relative_to(folder)
            if name.startswith((".", "~$")):  # editors' lock files
                continue
            if file.suffix.lower() in (".yaml", ".yml", ".csv"):
                yield file.as_posix()
            elif name.lower().endswith(_OTHER_TABLES):
                message = "This file is not read. If it holds jobs, save it as .csv or .yaml."
                report.warnings.add(Origin(file.as_posix(), 1), message)


def _text(folder: Path, file: str, problems: Findings) -> str | None:
    try:
        return read_text(folder / file)
    except LoadbookError as error:
        problems.add(Origin(file, 1), str(error))
        return None


def _yaml(text: str, file: str, problems: Findings) -> Fields | None:
    try:
        value = parse_yaml(text, file, problems)
    except NotYaml as error:
        problems.add(Origin(file, error.line), str(error))
        return None
    if value is None or isinstance(value, Fields):
        return value or Fields()
    problems.add(Origin(file, 1), "This file must be a mapping, with its jobs under `loads:`.")
    return None
