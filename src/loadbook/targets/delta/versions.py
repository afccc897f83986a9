"""A Delta table's earlier versions: go back to one, and clear away those past the retention."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from deltalake import CommitProperties, DeltaTable

from loadbook.model.mending import Past, Tidied
from loadbook.model.receipt import Receipt
from loadbook.model.target import Change
from loadbook.targets.delta import compaction, expiry, library
from loadbook.targets.delta.files import check_removable
from loadbook.targets.delta.library import KEEP_LOGS
from loadbook.targets.delta.log import METADATA_KEY
from loadbook.targets.delta.past import find_past, paths_of
from loadbook.targets.delta.table import LakeTable

CHECKPOINT_EVERY = 20  # commits. Opening a table replays those since the last checkpoint
EXPIRE_EVERY = 100


class VersionedTable(LakeTable):
    def past(self, attempts: Collection[str]) -> Past:
        """The table as it stood before any of these attempts had committed."""
        assert self._handle is not None
        asker = self._opening.attempt
        return find_past(self._lake, self._folder, self._handle, self._newest, attempts, asker)

    def restore(self, past: Past, receipt: Receipt, recheck: Callable[[], None]) -> None:
        """One commit that brings back those rows and columns, and carries this receipt."""
        assert self.schema is not None
        version = past.version
        if version is None:
            self.commit(Change(self.schema, replace=True), receipt, recheck)
            return
        if stuck := [file for file in self._files.files if not file.is_removable]:
            old = self._load(version)
            staying = paths_of(old) if old else set()
            check_removable(file for file in stuck if file.path not in staying)

        def write(handle: DeltaTable | None, properties: CommitProperties) -> None:
            assert handle is not None
            handle.restore(
                version, commit_properties=properties, post_commithook_properties=KEEP_LOGS
            )

        self._commit(receipt, recheck, write)

    def maintain(self, retention: timedelta, recheck: Callable[[], None] | None) -> Tidied:
        """Compact, checkpoint and vacuum. Without `recheck`, only tell what would be done."""
        handle, receipt = self._handle, self.receipt
        assert handle is not None
        assert receipt is not None
        assert self.schema is not None
        folds = (
            []
            if library.is_needed(handle)
            else compaction.groups(self._files.files, len(self.schema))
        )
        small = [file for fold in folds for file in fold]
        now = expiry.surely_past(self._lake, self._folder) if recheck else datetime.now(UTC)
        kept = self.shelf().noted_paths()
        litter = expiry.find(
            self._lake, self._folder, handle, now, retention, orphans=True, waiting=kept
        )
        if recheck is None:
            return litter.told(len(small), len(folds))
        folded = compaction.fold(
            self._files, folds, self.staging(self.schema), self._opening.cancel
        )
        # The commit also fences whoever staged the orphans, and lets a glance find the receipt.
        is_last = self._newest is not None and METADATA_KEY in self._newest.info
        commits = bool(small or litter.orphans or not is_last)
        if commits:
            change = Change(self.schema)
            self._commit(
                replace(receipt, sequence=receipt.sequence + 1),
                recheck,
                lambda _, properties: self._write(change, folded.added, folded, properties),
                folded.added,
            )
        self._checkpoint()
        recheck()
        removed = litter.remove(self._lake, self._opening.cancel, self._is_surely_latest)
        return replace(removed.told(len(small), len(folded.added)), committed=commits)

    def keep_up(self, retention: timedelta) -> None:
        """After a load: now and then a checkpoint, and less often a vacuum."""
        version = self._version or 0
        if version // CHECKPOINT_EVERY > self._opened_at // CHECKPOINT_EVERY:
            self._checkpoint()
        if version // EXPIRE_EVERY > self._opened_at // EXPIRE_EVERY and self._handle:
            lake, folder = self._lake, self._folder
            now = expiry.surely_past(lake, folder)
            litter = expiry.find(lake, folder, self._handle, now, retention, orphans=False)
            litter.remove(lake, self._opening.cancel, self._is_surely_latest)

    def _checkpoint(self) -> None:
        if self._handle:
            self._handle.create_checkpoint()
