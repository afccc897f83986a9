"""`release`: undo what following a log made on its source, once no load needs that."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadbook.control.backlogs import unfollowed
from loadbook.control.positions import Positions, Purpose, followers, logs
from loadbook.engine.context import CallContext, Teller
from loadbook.engine.dispatch import patience
from loadbook.engine.following.looking import opened_log, with_connection
from loadbook.engine.following.turns import turn
from loadbook.engine.operations import outside_a_run
from loadbook.engine.planning.publish import Tell, catalog_to_run
from loadbook.engine.planning.workspace import Workspace
from loadbook.engine.signals import StopRequests
from loadbook.errors import LoadbookError
from loadbook.model.cancel import Cancel
from loadbook.sources.changes import LOGS, log_name
from loadbook.spec.jobs import Load

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Released:
    connection: str
    done: tuple[str, ...]  # on the source, in words


def release(here: Workspace, name: str, *, tables: bool, trigger: str, tell: Tell) -> Released:
    """With `tables`, only those that no load follows stop being logged."""
    with here.control() as control:
        catalog = catalog_to_run(here, control, tell, offers_release=False)
        specs, scope = catalog.specs, control.scope
        kind = with_connection(control, specs, name).connections[name].type
        if kind not in LOGS:
            raise LoadbookError(f"{name!r} is a {kind} connection, which has no log to release.")
        loads = followers(specs).get(name, [])
        if loads and not tables:
            raise _still_followed(name, loads, protected=here.site.protected)
        context = CallContext(control, here.folder, here.secrets, StopRequests(None), Teller(tell))
        with (
            opened_log(control, specs, here.folder, here.secrets, name) as log,
            outside_a_run(context, catalog, trigger) as call,
        ):
            known_as = log_name(scope.project, scope.environment, name)
            positions = Positions(control.database, call, name, kind, known_as)
            with turn(positions, "release", patience(context, call), Cancel(), _refuse_if_read):
                with control.read() as db:
                    if not positions.is_newest(db):
                        raise LoadbookError("New specs were published just now. Run this again.")
                    chosen = unfollowed(logs(db, scope)[name], loads) if tables else None
                done = log.release(chosen) if chosen is None or chosen else []
                positions.released(chosen)
    return Released(name, tuple(done))


def _refuse_if_read(rival: str, purpose: Purpose) -> bool:
    if purpose == "read":
        raise LoadbookError(f"The log is being read by {rival}. Try again when that run has ended.")
    return True


def _still_followed(name: str, loads: Sequence[Load], *, protected: bool) -> LoadbookError:
    jobs = sorted(load.name for load in loads)
    more = f" and {len(jobs) - _NAMES_SHOWN} more" if len(jobs) > _NAMES_SHOWN else ""
    return LoadbookError(
        f"The change log of {name!r} is still followed by {', '.join(jobs[:_NAMES_SHOWN])}{more}. "
        f"Remove each or give it another pattern{', then `apply`' if protected else ''}: a "
        "disabled load still follows. With --tables, only tables that no load follows are released."
    )
