"""Choose small files to fold into one, in a commit that is being made anyway.

Only files of like size are folded, so a row is rewritten a few times in its life, not each run."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

from loadbook.targets.delta.files import HeldFile

_SIZES = (64 << 10, 512 << 10, 4 << 20, 16 << 20)  # where each class ends; larger files stay
COMMITS = 8  # that have left files in one class and partition, before these are folded
MOST_BYTES = 64 << 20  # that one commit reads to fold
MOST_FILES = 64


def to_fold(files: Sequence[HeldFile]) -> list[list[HeldFile]]:
    """Sets of files, each to become one. Oldest first, which keeps rising keys together."""
    if len(files) < COMMITS:
        return []
    alike: dict[tuple[int, tuple[str | None, ...]], list[HeldFile]] = defaultdict(list)
    for file in files:
        if (size := bisect(_SIZES, file.size)) < len(_SIZES) and file.is_removable:
            alike[size, tuple(file.partition_text().values())].append(file)
    folds: list[list[HeldFile]] = []
    room, most = MOST_BYTES, MOST_FILES
    for (_, _), members in sorted(alike.items(), key=lambda item: (item[0][0], -len(item[1]))):
        # The last files of a big load's slices are small too, but will not grow in number.
        if len({file.written for file in members}) < COMMITS:
            continue
        fold = []
        for file in sorted(members, key=lambda file: file.written)[:most]:
            if file.size <= room:
                fold.append(file)
                room -= file.size
        if len(fold) > 1:
            folds.append(fold)
            most -= len(fold)
    return folds
