"""A load reads one thing, of the kind that its source has."""

from collections.abc import Iterator

from loadbook.spec.formats import unused_settings
from loadbook.spec.jobs import READS, Load
from loadbook.spec.problems import Origin
from loadbook.spec.reading.drafts import Draft

Found = Iterator[tuple[Origin, str]]

_READ_BY_TYPE = {"files": "files", "rest": "endpoint"}  # any other type has tables
_HOW_TO_GIVE = {
    "table": "It names the table or view to read: name, or schema.name.",
    "endpoint": "It names the path to read, below the connection's base_url.",
    "files": 'It names the files to read, such as "prices/*.csv".',
}


def check_reads(job: Draft[Load], source_type: str | None) -> Found:
    """`source_type` is None where it is in doubt."""
    load = job.spec
    given = [name for name in READS if getattr(load, name) is not None]
    wanted = _READ_BY_TYPE.get(source_type or "", "table")
    if len(given) > 1:
        both = " and ".join(f"`{name}`" for name in given)
        yield job.at(given[-1]), f"A load reads one thing, but {both} are given. Keep one."
    elif not given and job.sound(*READS):
        yield job.origin, f"`{wanted}` is missing. Add it. {_HOW_TO_GIVE[wanted]}"
    elif given and source_type and given != [wanted]:
        message = f"{load.source!r} is of type {source_type}, so it takes `{wanted}`"
        yield job.at(given[0]), f"{message} and not `{given[0]}`. {_HOW_TO_GIVE[wanted]}"
    elif given:
        yield from _idle_fields(job, given[0])


def _idle_fields(job: Draft[Load], reads: str) -> Found:
    load = job.spec
    for name, value, needs in (
        ("schema", load.source_schema, "table"),
        ("partition", load.partition, "table"),
        ("format", load.format, "files"),
        ("start_at", load.start_at if reads == "files" else None, "table"),
        ("lookback", load.lookback if reads == "files" else None, "table"),
    ):
        if value is not None and reads != needs:
            yield job.at(name), f"`{name}` means nothing to a load of `{reads}`. Remove it."
    if load.format:
        for name in unused_settings(load.format.type):
            if getattr(load.format, name) not in (None, ()):
                message = f"`{name}` means nothing to {load.format.type} files. Remove it."
                yield job.at("format", name), message
