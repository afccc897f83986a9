"""Make Airflow's DAGs from an outline.

    start > gate > [a stage's jobs] > gate > [the next stage's] > finish

A gate between stages keeps the edges in step with the number of jobs, not its square."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import (
    DAG,
    Asset,
    AssetOrTimeSchedule,
    CronTriggerTimetable,
    Param,
    TaskGroup,
    get_parsing_context,
)

from loadbook.airflow import names
from loadbook.airflow.home import Home
from loadbook.airflow.operator import LoadbookOperator
from loadbook.airflow.outline import BatchOutline, JobOutline, Outline

# By `on_failure`, the trigger rules of a gate and of a job. A paused job is a skipped task,
# which must hold nothing back: hence `none_failed`, and never `all_success`.
_RULES = {
    "stop": ("none_failed", "none_failed"),
    "dependents": ("all_done", "none_failed"),
    "continue": ("all_done", "all_done"),
}
_PAUSES = {
    "retry_delay": timedelta(seconds=10),
    "retry_exponential_backoff": 2,
    "max_retry_delay": timedelta(minutes=5),
}
_OWN_RETRIES = 2  # after a passing error of the call itself: its jobs are retried within it
_LONGEST_TAG = 100


def build(
    outline: Outline,
    home: Home,
    *,
    pools: bool,
    default_args: Mapping[str, Any],
    dag_args: Mapping[str, Any],
) -> dict[str, Any]:
    only, made = get_parsing_context().dag_id, {}  # a worker parses for one task
    for batch in outline.batches:
        dag_id = names.key(f"{outline.project}_{outline.environment}_{batch.name}")
        if only in (None, dag_id):
            tags = {"loadbook", outline.project, outline.environment, *batch.tags}
            usual = {
                "description": f"Batch {batch.name} of {outline.project}, in {outline.environment}",
                "schedule": _schedule(batch),
                "catchup": False,
                "max_active_runs": 1,  # a batch has one live run
            }
            chosen = {
                "tags": {tag[:_LONGEST_TAG] for tag in (*tags, *dag_args.get("tags", ()))},
                "default_args": {**_PAUSES, **default_args},
            }
            made[dag_id] = dag = DAG(dag_id, **{**usual, **dag_args, **chosen})
            shared = {"home": home, "keeps_schedule": "schedule" not in dag_args}
            _Tasks(dag, batch, shared, pools).add()
            dag.params.update(_params())  # only now, or each task would take its own deep copy
    return made


def _schedule(batch: BatchOutline) -> Any:
    clock = batch.schedule and CronTriggerTimetable(batch.schedule, timezone=batch.timezone)
    assets = [
        Asset(named) if by == "load" else Asset.ref(**{by: named}) for by, named in batch.upstream
    ]
    if clock and assets:
        return AssetOrTimeSchedule(timetable=clock, assets=assets)
    return clock or assets or None


def _params() -> dict[str, Any]:
    return {
        "date": Param(
            None,
            type=["null", "string"],
            description="The business date, in place of the logical date: 2026-10-01.",
        ),
        "again": Param(
            False, type="boolean", description="Also redo the jobs that have succeeded for it."
        ),
    }


def _link(before: Iterable[Any], task: Any) -> None:
    """`set_upstream` hashes the whole DAG for every edge, which makes parsing quadratic."""
    for one in before:
        one.downstream_task_ids.add(task.task_id)
        task.upstream_task_ids.add(one.task_id)


class _Tasks:
    def __init__(
        self, dag: Any, batch: BatchOutline, shared: Mapping[str, Any], pools: bool
    ) -> None:
        self._dag = dag
        self._batch = batch
        self._pools = pools
        self._shared = {"dag": dag, "batch": batch.name, **shared}
        self._gate_rule, self._job_rule = _RULES[batch.on_failure]
        self._gates = {stage: names.key(f"loadbook.before.{stage}") for stage in batch.stages}
        self._ids = {names.START, names.FINISH, *self._gates.values()}
        self._by_job: dict[str, Any] = {}

    def add(self) -> None:
        batch = self._batch
        jobs = [job for its_jobs in batch.stages.values() for job in its_jobs]
        ids = {job.name: names.key(job.name, self._ids) for job in jobs}
        self._ids.update(ids.values())
        start, finish = self._ends(tuple(ids))
        before = [start]
        for stage, its_jobs in batch.stages.items():
            rule = "all_success" if before[0] is start else self._gate_rule
            gate = EmptyOperator(
                task_id=self._gates[stage], dag=self._dag, trigger_rule=rule, retries=0
            )
            _link(before, gate)
            group_id = names.key(stage, self._ids, dots=False)
            group = TaskGroup(group_id, dag=self._dag, prefix_group_id=False)
            tasks = [self._task(job, ids[job.name], group) for job in its_jobs]
            for task in tasks:
                _link([gate], task)
            self._share_logs(stage, its_jobs, gate, group)
            # A blocked task ends at once, so the jobs alone do not show that earlier ones have.
            before = [gate, *tasks]
        for job in jobs:
            _link([self._by_job[one] for one in job.depends_on], self._by_job[job.name])
        # Under `stop`, one failure ends every later gate while its neighbours are still at work.
        _link(self._by_job.values() if batch.on_failure == "stop" else before, finish)

    def _share_logs(self, stage: str, jobs: Iterable[JobOutline], gate: Any, group: Any) -> None:
        """One task runs a connection's change-log loads, so that they make one pass between
        them. Their own tasks then show how each went, and run it alone when cleared."""
        by_log: dict[str, list[JobOutline]] = {}
        for job in jobs:
            if job.log and not job.depends_on:
                by_log.setdefault(job.log, []).append(job)
        for log, loads in by_log.items():
            if len(loads) == 1:
                continue
            pool: dict[str, Any] = {"pool": loads[0].pool} if self._pools else {}
            shared = LoadbookOperator(
                task_id=names.key(f"loadbook.changes.{stage}.{log}", self._ids),
                task_group=group,
                kind="changes",
                jobs=tuple(load.name for load in loads),
                retries=_OWN_RETRIES,
                trigger_rule=self._job_rule,
                doc=f"Runs {len(loads)} loads in one pass over the change log of {log}.",
                **self._shared,
                **pool,
            )
            self._ids.add(shared.task_id)
            _link([gate], shared)
            for load in loads:
                _link([shared], self._by_job[load.name])

    def _ends(self, jobs: tuple[str, ...]) -> tuple[Any, Any]:
        """As a teardown, `finish` is cleared with any job, and runs in a DAG run that is marked
        failed. It fails unless every job has succeeded, and the DAG run fails with it."""
        precursor = self._batch.precursor
        start = LoadbookOperator(
            task_id=names.START,
            kind="start",
            retries=_OWN_RETRIES,
            doc=f"Opens the run{f', and runs its precursor {precursor}' if precursor else ''}.",
            **self._shared,
        )
        finish = LoadbookOperator(
            task_id=names.FINISH,
            kind="finish",
            jobs=jobs,
            retries=_OWN_RETRIES,
            doc="Gives the run its status, and sends its alerts.",
            **self._shared,
        )
        return start, finish.as_teardown(setups=start, on_failure_fail_dagrun=True)

    def _task(self, job: JobOutline, task_id: str, group: Any) -> Any:
        stated: dict[str, Any] = {
            "owner": job.owner,
            "doc": job.description,
            "pool": self._pools and job.pool,
            "outlets": job.asset and [Asset(job.asset)],
            "task_display_name": task_id != job.name and job.name,
        }
        task = self._by_job[job.name] = LoadbookOperator(
            task_id=task_id,
            task_group=group,
            kind="job",
            jobs=(job.name,),
            retries=job.retries,
            trigger_rule=self._job_rule,
            **self._shared,
            **{name: value for name, value in stated.items() if value},
        )
        return task
