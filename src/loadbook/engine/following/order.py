"""Which loads may share a pass: none may miss what a job before it wrote to the source."""

from loadbook.spec.jobs import Load
from loadbook.spec.project import Specs


class Order:
    def __init__(self, specs: Specs, connection: str) -> None:
        kind = specs.connections[connection].type
        self._specs = specs
        self._stages = {stage.name: at for at, stage in enumerate(specs.stages)}
        self._writers = {
            name
            for name, job in specs.jobs.items()
            if not isinstance(job, Load) or specs.connections[job.target].type == kind
        }

    def writers_before(self, load: Load) -> set[str]:
        """The jobs that end before the load starts, and that could write to its source."""
        jobs, stage = self._specs.jobs, self._stages[load.stage]
        before = {name for name in self._writers if self._stages[jobs[name].stage] < stage}
        seen: set[str] = set()
        needed = list(load.depends_on)
        while needed:
            if (name := needed.pop()) in jobs and name not in seen:
                seen.add(name)
                needed += jobs[name].depends_on
        return before | (seen & self._writers)
