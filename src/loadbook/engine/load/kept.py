"""The notes that failed attempts have left, and the shelf for files on this machine."""

import errno
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from loadbook.engine.load.boundary import Boundary
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.slices import Seen
from loadbook.engine.load.watermarks import Cursor
from loadbook.model.attempt import Attempt, Supervisor
from loadbook.model.counts import Counts
from loadbook.model.digests import digest
from loadbook.model.receipt import Watermark
from loadbook.model.resuming import HasShelf, Note, Shelf, StagesLocally, note_from, sealed
from loadbook.model.target import Opening, Table

KEPT_FOR = timedelta(days=3)  # from a read's last slice


def standing_of(table: Table) -> str:
    """Changes with every load. A fence or a compaction leaves it as it is."""
    held = table.receipt
    return digest(held and (held.attempt, held.fingerprint, held.columns, held.doubt))


def note_of(seen: Seen, cursor: Cursor | None) -> Note:
    return {
        "counts": vars(seen.counts),
        "flagged": seen.flagged,
        "future": seen.future,
        "mark": cursor.stored(seen.mark).text if cursor and seen.mark else None,
        "changed": [(*what, n) for what, n in seen.changed.items()],
    }


def seen_from(note: Note, cursor: Cursor | None) -> Seen:
    """Without its files. Its boundary rows are lost, so the next load will compare them."""
    mark = note["mark"]
    return Seen(
        counts=Counts(**note["counts"]),
        flagged=note["flagged"],
        future=note["future"],
        mark=cursor.mark(Watermark(cursor.kind, mark)) if cursor and mark else None,
        changed=Counter({(column, what): n for column, what, n in note["changed"]}),
        boundary=Boundary(lost=[pa.scalar(None, cursor.type)] if cursor else []),
    )


@dataclass(frozen=True)
class Left:
    """One read that did not commit: the note of its plan, and one for each slice it finished."""

    shelf: Shelf
    name: str
    notes: Mapping[str, Note]

    @property
    def plan(self) -> Note:
        return self.notes.get(self.name, {})

    @property
    def slices(self) -> dict[str, Note]:
        """The oldest first."""
        found = [(name, note) for name, note in self.notes.items() if "slice" in note]
        return dict(sorted(found, key=lambda one: one[1]["at"]))

    @property
    def stood_on(self) -> str | None:
        standing: str | None = self.plan.get("facts", {}).get("table")
        return standing

    @property
    def has_expired(self) -> bool:
        last = max(note.get("at", 0) for note in self.notes.values())
        return bool(time.time() - last > KEPT_FOR.total_seconds())

    def may_be_committed(self, table: Table, attempt: Attempt) -> bool:
        """By a stalled holder: with no table yet, there is no fence. A local one has its links."""
        is_unfenced = bool(attempt.taken_from) and table.receipt is None
        return is_unfenced and not isinstance(self.shelf, LocalShelf)

    def drop(self, table: Table, check_lease: Callable[[], None]) -> None:
        """Notes go first: whoever gets the lease after the check will not rely on the files.

        If the table has been loaded since, its earlier versions may hold them, so they are left
        to the vacuum."""
        self.shelf.forget(self.notes)
        check_lease()
        if self.stood_on == standing_of(table) or isinstance(self.shelf, LocalShelf):
            self.shelf.remove(self.notes.values())


def left_on(shelves: Iterable[Shelf]) -> list[Left]:
    found = []
    for shelf in shelves:
        reads: dict[str, dict[str, Note]] = {}
        for name, note in shelf.notes().items():
            reads.setdefault(name.partition("-")[0], {})[name] = note
        found += [Left(shelf, name, notes) for name, notes in reads.items()]
    return found


def shelves_of(table: Table, ports: Ports, opening: Opening) -> list[Shelf]:
    """This machine's, then the target's own if it has one."""
    address = ports.target.address(opening.table)
    local = LocalShelf(
        ports.scratch / f"kept-{digest(address)}",
        opening.scratch,
        table.stages_locally if isinstance(table, StagesLocally) else None,
    )
    return [local, table.shelf()] if isinstance(table, HasShelf) else [local]


def keeps_staged(table: Table) -> bool:
    """Whether some shelf can hold the files that it stages."""
    return isinstance(table, HasShelf | StagesLocally)


def drop_kept(
    table: Table,
    opening: Opening,
    attempt: Attempt,
    ports: Ports,
    supervisor: Supervisor,
    *,
    expired_only: bool,
) -> None:
    """For whoever holds the table's lease, and will use none of them."""
    for left in left_on(shelves_of(table, ports, opening)):
        if left.has_expired or not expired_only:
            if left.may_be_committed(table, attempt) and not left.has_expired:
                left.shelf.forget(left.notes)  # the files go with a vacuum
            else:
                left.drop(table, supervisor.check_lease)
            if left.slices:
                supervisor.note("info", f"Slices of a failed load dropped: {len(left.slices):,}.")


def is_out_of_room(error: BaseException | None) -> bool:
    """Libraries, and our own errors, pass on the system's words but not its number."""
    words = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]
    while error and not any(some in str(error) for some in words):
        error = error.__cause__ or error.__context__
    return error is not None


def expire_local(scratch: Path) -> None:
    """Of any table: its job may be gone."""
    for folder in scratch.glob("kept-*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_FOR.total_seconds():
                shutil.rmtree(folder)


@dataclass(frozen=True)
class LocalShelf:
    """It and an attempt each have a link of their own to a file, so neither can harm the other."""

    folder: Path
    scratch: Path
    staged: Callable[..., Any] | None  # the target's dataclass for a Parquet file: `path` first

    def notes(self) -> dict[str, Note]:
        return {path.stem: note_from(path.read_bytes()) for path in self.folder.glob("*.json")}

    def put(self, name: str, note: Note, files: Sequence[Any] = ()) -> Note:
        self.folder.mkdir(0o700, exist_ok=True)
        links = []
        for file in files:
            path, *facts = (file,) if isinstance(file, Path) else astuple(file)
            os.link(path, self.folder / f"{name}-{path.name}")
            links.append((f"{name}-{path.name}", path.name, path.stat().st_size, facts))
        note = {**note, "files": links}
        (self.folder / f"{name}.json").write_bytes(sealed(note))
        return note

    def take(self, note: Note) -> list[Any] | None:
        taken = []
        try:
            if not all(_is_whole(self.folder / link, size) for link, _, size, _ in note["files"]):
                return None  # before any link: the slice's next read writes to the same names
            for link, name, _, facts in note["files"]:
                os.link(self.folder / link, path := self.scratch / name)
                plain = (tuple(fact) if isinstance(fact, list) else fact for fact in facts)
                taken.append(self.staged(path, *plain) if facts and self.staged else path)
        except OSError:
            return None
        return taken

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            (self.folder / f"{name}.json").unlink(missing_ok=True)

    def remove(self, notes: Iterable[Note]) -> None:
        for link, *_ in (file for note in notes for file in note.get("files", ())):
            (self.folder / link).unlink(missing_ok=True)
        if not any(self.folder.glob("*.json")):
            shutil.rmtree(self.folder, ignore_errors=True)


def _is_whole(path: Path, size: int) -> bool:
    """Both formats end with their name, which a file cut short or left blank does not."""
    with path.open("rb") as file:
        file.seek(max(size - 6, 0))
        end = file.read(7)
    return len(end) == 6 and end.endswith((b"ARROW1", b"PAR1"))
