"""Fold all of a table's small files at once, where a load folds only a few of like size."""

from collections import defaultdict
from collections.abc import Sequence

from loadbook.model.cancel import Cancel
from loadbook.targets.delta.files import HeldFile, HeldFiles
from loadbook.targets.delta.rewriting import Rewritten
from loadbook.targets.delta.staging import FILE_BYTES, LakeStaging

# Staging ends a file by its size in memory, so a well compressed one is small though it is full.
SMALL_BYTES = 4 << 20
_FULL_VALUES = FILE_BYTES // 16  # rows times columns, at which a file may be half full


def groups(files: Sequence[HeldFile], columns: int) -> list[list[HeldFile]]:
    """One for each partition that has several. Oldest first, which keeps rising keys together."""
    small: dict[tuple[str | None, ...], list[HeldFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.written):
        rows = file.fact("num_records").as_py() or 0
        if file.size < SMALL_BYTES and rows * columns < _FULL_VALUES and file.is_removable:
            small[tuple(file.partition_text().values())].append(file)
    return [group for group in small.values() if len(group) > 1]


def fold(
    held: HeldFiles, folds: Sequence[Sequence[HeldFile]], staging: LakeStaging, cancel: Cancel
) -> Rewritten:
    added = [
        written
        for group in folds
        for written in staging.write(
            batch for file in group for _, batch in held.read(file, held.schema, cancel)
        )
    ]
    removed = [file for group in folds for file in group]
    paths = [*(file.path for file in added), *(file.path for file in removed)]
    return Rewritten(added, removed, frozenset(paths))
