"""`why`: what the control database knows of a job, joined to what its live systems show."""

from collections.abc import Sequence
from functools import partial

from loadbook.control.backlogs import load_in_log
from loadbook.engine import looking, policy
from loadbook.engine.following.looking import look_at_logs
from loadbook.engine.planning.workspace import Workspace
from loadbook.insight.history import newest_specs
from loadbook.insight.why import Why, job_named, why, with_findings
from loadbook.spec.jobs import Load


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
    return with_findings(found, source, trace, in_log)
