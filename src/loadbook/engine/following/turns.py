"""A slot admits one reader, so processes take turns at a connection's log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from loadbook.control.positions import Positions, Purpose
from loadbook.engine.supervisor import Patience
from loadbook.model.cancel import Cancel

ASK_AGAIN_SECONDS = 0.2


@contextmanager
def turn(
    positions: Positions,
    purpose: Purpose,
    patiently: Patience,
    cancel: Cancel,
    waits_for: Callable[[str, Purpose], bool],
) -> Iterator[bool]:
    """False if `waits_for`, told who is in the way and why, would not wait."""
    while rival := patiently(partial(positions.take_turn, purpose)):
        if not waits_for(*rival):
            yield False
            return
        cancel.sleep(ASK_AGAIN_SECONDS)
    try:
        yield True
    finally:
        patiently(positions.end_turn)
