"""Find the files of a table that no version within the retention needs.

deltalake's VACUUM makes two commits that carry no receipt, spares no version's files by its age,
and deletes by batches that OneLake is reported to refuse."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable

from loadbook.model.cancel import Cancel
from loadbook.model.mending import Tidied
from loadbook.targets.delta.log import METADATA_KEY, VERSIONED, Commit, read_commit
from loadbook.targets.delta.past import paths_of
from loadbook.targets.delta.receipts import APPLICATION
from loadbook.targets.delta.storage import Lake

_STAGED = re.compile(r"part-[0-9a-f]{16}-[0-9a-f]{6}-[0-9a-f]{12}\.parquet")
_COPY = re.compile(r"_loadbook/(\d+)\.json")
_INTERVAL = re.compile(r"(?:interval )?(\d{1,5}) (second|minute|hour|day|week)s?")
_REQUESTS_AT_ONCE = 8
_OTHERS_GRACE = timedelta(days=7)  # Delta's default, on which other tools' long writes rely
_TRUSTED_FOR = 0.1  # seconds, between looks for a rival's commit


@dataclass(frozen=True)
class Litter:
    data: Mapping[str, int] = field(default_factory=dict)  # sizes by path
    log: Sequence[str] = ()  # oldest first, so that what a crash leaves has no gap
    copies: Sequence[str] = ()  # of receipts
    orphans: bool = False  # some of the data is recent, so its writer must be fenced first

    def told(self, compacted: int, written: int) -> Tidied:
        return Tidied(compacted, written, len(self.data), sum(self.data.values()), len(self.log))

    def remove(self, lake: Lake, cancel: Cancel, is_latest: Callable[[], bool]) -> "Litter":
        """Gives what went. It stops at a rival's commit, which may have brought files back."""
        gone, looked = set(), 0.0
        for path in (*self.data, *self.copies, *self.log):
            cancel.check()
            if abs(time.time() - looked) > _TRUSTED_FOR:  # a monotonic clock misses a suspend
                looked = time.time()
                if not is_latest():
                    break
            lake.delete(path)
            gone.add(path)
        data = {path: size for path, size in self.data.items() if path in gone}
        return Litter(data, [path for path in self.log if path in gone])


def surely_past(lake: Lake, folder: str) -> datetime:
    """Now, by this machine's clock or by the one that dates the files, whichever is behind."""
    probe = f"{folder}/_loadbook/clock"
    lake.write(probe, b"")
    facts = lake.objects(f"{folder}/_loadbook", recursive=False).get(probe)
    lake.delete(probe)
    now = datetime.now(UTC)
    return min(now, facts["last_modified"]) if facts else now


def find(
    lake: Lake,
    folder: str,
    handle: DeltaTable,
    now: datetime,
    retention: timedelta,
    *,
    orphans: bool,
    waiting: Collection[str] = (),
) -> Litter:
    """With `orphans`, also what loadbook staged lately and never committed, unless it is
    `waiting` for a load to be resumed."""
    settings = handle.metadata().configuration
    horizon = _horizon(now, retention, settings.get("delta.deletedFileRetentionDuration"))
    log = _log_files(lake, folder)
    if not orphans and all(changed >= horizon for _, changed in log.values()):
        return Litter()
    found = lake.objects(folder, recursive=True)
    # Listed after the files: any commit that names one of them is then among these.
    log = _log_files(lake, folder)
    if max(version for version, _ in log.values()) != handle.version():
        return Litter()  # someone else is writing, and may have brought old files back
    kept = _commits(lake, folder, range(_current_at(log, horizon) + 1, handle.version() + 1))
    removed = (action["path"] for commit in kept for action in commit.actions("remove"))
    needed = {_name(path) for path in (*paths_of(handle), *map(unquote, removed))}
    partitions, inner = handle.metadata().partition_columns, _tables_inside(folder, found)
    unused = {
        path: facts["last_modified"]
        for path, facts in found.items()
        if _is_data(path.removeprefix(f"{folder}/"), partitions)
        and _name(path) not in needed
        and not path.startswith(inner)
        and path not in waiting
    }
    ours = {path for path in unused if _STAGED.fullmatch(_name(path))}
    for_others = min(horizon, now - _OTHERS_GRACE)
    old = {path for path, at in unused.items() if at < (horizon if path in ours else for_others)}
    staged = ours - old if orphans else set()
    log_horizon = min(horizon, _horizon(now, retention, settings.get("delta.logRetentionDuration")))
    keeps_log = settings.get("delta.enableExpiredLogCleanup", "").lower() == "false"
    return Litter(
        {path: int(found[path]["size"]) for path in sorted(old | staged)},
        () if keeps_log else _expired_log(lake, folder, log, log_horizon),
        _expired_copies(folder, found, horizon, _ours_at(lake, folder, log, horizon)[1]),
        bool(staged),
    )


def _horizon(now: datetime, retention: timedelta, asked: str | None) -> datetime:
    """A table's own property may lengthen the retention. One that is not understood keeps all."""
    ever = timedelta(days=36_500)
    if asked:
        match = _INTERVAL.fullmatch(asked.strip().lower())
        retention = max(retention, timedelta(**{f"{match[2]}s": int(match[1])}) if match else ever)
    return now - min(retention, ever)


def _log_files(lake: Lake, folder: str) -> dict[str, tuple[int, datetime]]:
    """By path: the version, and when the file was written."""
    return {
        path: (int(_name(path)[:20]), facts["last_modified"])
        for path, facts in lake.objects(f"{folder}/_delta_log", recursive=False).items()
        if VERSIONED.match(_name(path))
    }


def _current_at(log: Mapping[str, tuple[int, datetime]], moment: datetime) -> int:
    """The version that stood then. If the log starts later, the one before its start."""
    commits = [facts for path, facts in log.items() if _name(path)[20:] == ".json"]
    newest = max(version for version, _ in log.values())
    return min((version - 1 for version, changed in commits if changed >= moment), default=newest)


def _commits(lake: Lake, folder: str, versions: Iterable[int]) -> list[Commit]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if lake.options() else 1) as pool:
        return list(filter(None, pool.map(lambda at: read_commit(lake, folder, at), versions)))


def _ours_at(
    lake: Lake, folder: str, log: Mapping[str, tuple[int, datetime]], moment: datetime
) -> tuple[int, Commit | None]:
    """The last commit with a receipt by then, or the version at which the log gives out."""
    version = _current_at(log, moment)
    while (commit := read_commit(lake, folder, version)) and METADATA_KEY not in commit.info:
        version -= 1
    return version, commit


def _expired_log(
    lake: Lake, folder: str, log: Mapping[str, tuple[int, datetime]], horizon: datetime
) -> list[str]:
    """What lies before the checkpoint that the oldest kept version and its receipt need."""
    oldest, _ = _ours_at(lake, folder, log, horizon)
    whole = (at for path, (at, _) in log.items() if _name(path)[20:] == ".checkpoint.parquet")
    start = max((version for version in whole if version <= oldest), default=0)
    return sorted(path for path, (version, _) in log.items() if version < start)


def _expired_copies(
    folder: str, found: Mapping[str, Any], horizon: datetime, stood: Commit | None
) -> list[str]:
    """Those before the one of the commit that stood at the horizon."""
    transactions = stood.actions("txn") if stood else ()
    first = next((one["version"] for one in transactions if one["appId"] == APPLICATION), 0)
    return sorted(
        path
        for path, facts in found.items()
        if (match := _COPY.fullmatch(path.removeprefix(f"{folder}/")))
        and int(match[1]) < first
        and facts["last_modified"] < horizon
    )


def _tables_inside(folder: str, paths: Iterable[str]) -> tuple[str, ...]:
    roots = {path.rpartition("/_delta_log/")[0] for path in paths} - {"", folder}
    return tuple(f"{root}/" for root in roots)


def _is_data(path: str, partitions: Sequence[str]) -> bool:
    """Where the table's own files lie: not in the log, a change feed, or someone's own folder."""
    *folders, name = path.split("/")
    columns = [unquote(one.partition("=")[0]) if "=" in one else None for one in folders]
    in_partition = columns == list(partitions)
    return in_partition and name.endswith(".parquet") and not name.startswith(("_", "."))


def _name(path: str) -> str:
    """Files are told apart by name alone, since a log may spell their folders in several ways."""
    return path.rpartition("/")[2]
