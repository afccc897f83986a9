"""`why`: what the control database knows of a job, joined to what its live systems show."""

from collections.abc import Sequence
from functools import partial

from loadbook.control.backlogs import load_in_log
from loadbook.engine import looking, policy
from loadbook.engine.following.looking import look_at_logs
from loadbook.engine.planning.workspace import Workspace, sound_specs
from loadbook.errors import LoadbookError
from loadbook.insight.history import newest_specs
from loadbook.insight.why import Why, job_named, why, with_findings
from loadbook.spec.diff import diff
from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs
from loadbook.spec.tasks import Task


def explain(here: Workspace, name: str, key: Sequence[str], wait: float) -> Why:
    with here.control_if_any() as control:
        specs = newest_specs(control) if control else None
        job = job_named(specs, name)
        assert control is not None
        assert specs is not None
        address_of = partial(looking.address_of, here, specs)
        found = why(control, name, policy.jobs_of, policy.holds_back, specs, address_of)
        in_log = None
        if isinstance(job, Load) and job.follows_log:
            seen = look_at_logs(control, here.folder, here.secrets, wait, specs, [job.source])
            with control.read() as db:
                in_log = load_in_log(db, control.scope, specs, job, seen)
    trace = source = None
    if key:
        from loadbook.engine.verification.tracing import trace_key

        trace = trace_key(here, specs, name, key)
    if isinstance(job, Load) and wait > 0 and found.status != "disabled":
        source = looking.look(here, specs, job, wait)
    is_ailing = found.status == "failed" or bool(source and source.problems)
    edited = _edited(here, specs, job) if is_ailing and wait > 0 else None
    protected = here.site.protected
    if edited and not protected and name in edited.loads:  # which the next run will publish
        source = looking.look(here, edited, edited.loads[name], wait)
    return with_findings(found, source, trace, in_log, protected=protected, edited=bool(edited))


def _edited(here: Workspace, specs: Specs, job: Load | Task) -> Specs | None:
    """The files' specs, if they are sound and have changed the job or a connection of it."""
    try:
        files = sound_specs(here.check_files())
    except LoadbookError:
        return None
    ends = (job.source, job.target) if isinstance(job, Load) else (job.connection,)
    its = {("job", job.name), *(("connection", name) for name in ends)}
    return files if any((one.kind, one.name) in its for one in diff(specs, files)) else None
