"""Find the positions of loads of which the control database knows none."""

import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from loadbook.control.scope import Scope
from loadbook.engine.connections import Connections
from loadbook.errors import LoadbookError, PassingError
from loadbook.model.cancel import Cancel
from loadbook.model.receipt import Position
from loadbook.model.target import Opening
from loadbook.spec.jobs import Load


@dataclass
class Receipts:
    found: list[tuple[Load, Position, datetime]] = field(default_factory=list)  # and about when
    unknown: dict[str, str] = field(default_factory=dict)  # by job, why it could not be read


def read_receipts(
    connections: Connections, scope: Scope, loads: Sequence[Load], cancel: Cancel
) -> Receipts:
    """A load that is in neither list starts with a snapshot, and needs none of the log."""
    receipts = Receipts()
    down: dict[str, str] = {}
    for load in loads:
        cancel.check()
        try:
            if load.target not in down and (
                position := _position(connections, scope, load, cancel)
            ):
                receipts.found.append((load, *position))
        except PassingError as error:  # each of its other tables would take as long to fail
            down[load.target] = str(error)
        except Exception as error:  # one broken table must not fail the load that is asking
            is_ours = isinstance(error, LoadbookError)
            receipts.unknown[load.name] = str(error) if is_ours else f"{type(error).__name__}."
        if load.target in down:
            receipts.unknown[load.name] = down[load.target]
    return receipts


def _position(
    connections: Connections, scope: Scope, load: Load, cancel: Cancel
) -> tuple[Position, datetime] | None:
    with tempfile.TemporaryDirectory() as scratch:
        opening = Opening(load.lands_in, uuid.uuid4().hex, Path(scratch), cancel)
        with connections.target(load.target).open(opening) as table:
            receipt = table.receipt
    if receipt is None or Scope(receipt.project, receipt.environment) != scope:
        return None
    if not (receipt.position and receipt.fingerprint):  # `reset` clears the fingerprint
        return None
    when = receipt.loaded_since
    return receipt.position, datetime.fromisoformat(when) if when else datetime.now(UTC)
