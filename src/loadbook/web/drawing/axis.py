"""A run's time as a share of the page's width."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise

Span = tuple[datetime, datetime]

_SHORTEST_FOLDED = 120  # seconds


class Axis:
    """A run that is resumed hours later would be two slivers, so long idle times are folded."""

    def __init__(self, spans: Iterable[Span]) -> None:
        busy: list[list[float]] = []
        for start, end in sorted((a.timestamp(), max(a, b).timestamp()) for a, b in spans):
            if busy and start <= busy[-1][1]:
                busy[-1][1] = max(busy[-1][1], end)
            else:
                busy.append([start, end])
        work = max(sum(end - start for start, end in busy), 0.001)
        self._times, lengths, folded = [busy[0][0]], [0.0], []
        for (_, end), (start, _) in pairwise(busy):
            if start - end > max(work / 2, _SHORTEST_FOLDED):
                lengths += [end - self._times[-1], work / 16]
                self._times += [end, start]
                folded.append(len(self._times) - 2)
        lengths.append(max(busy[-1][1] - self._times[-1], 0.001))
        self._times.append(self._times[-1] + lengths[-1])
        self._shares = [100 * so_far / sum(lengths) for so_far in accumulate(lengths)]
        # For each fold: where it starts and how wide it is, as shares, and its idle seconds.
        self.folds = [
            (round(self._shares[i], 2), round(self._shares[i + 1] - self._shares[i], 2), idle)
            for i in folded
            if (idle := self._times[i + 1] - self._times[i])
        ]

    def share(self, when: datetime) -> float:
        return round(_between(when.timestamp(), self._times, self._shares), 2)

    def ticks(self) -> list[tuple[int, datetime]]:
        return [
            (share, datetime.fromtimestamp(_between(share, self._shares, self._times), UTC))
            for share in range(0, 101, 25)
        ]

    def crowd(self, spans: Iterable[Span]) -> tuple[int, str]:
        """The most jobs at once, and an outline of their number in a box of 100 by that."""
        steps = sorted(step for a, b in spans if b > a for step in ((a, 1), (b, -1)))
        levels = list(accumulate(change for _, change in steps))
        most = max(levels, default=0)
        outline = {self.share(when): most - n for (when, _), n in zip(steps, levels, strict=True)}
        return most, f"M0 {most}{''.join(f'H{x}V{y}' for x, y in outline.items())}V{most}Z"


def _between(value: float, known: Sequence[float], wanted: Sequence[float]) -> float:
    """Linear interpolation, from the scale `known` to the scale `wanted`."""
    i = min(max(bisect_right(known, value), 1), len(known) - 1)
    width = known[i] - known[i - 1]
    part = min(max((value - known[i - 1]) / width, 0), 1) if width else 0
    return wanted[i - 1] + part * (wanted[i] - wanted[i - 1])
