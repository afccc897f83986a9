"""Jobs and notebooks of Databricks."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from loadbook.errors import suggest
from loadbook.model.task import ActivityError
from loadbook.spec.tasks import Task
from loadbook.tasks.remote.client import Client, Refused
from loadbook.tasks.remote.worker import (
    NAMES_KEPT,
    Forgotten,
    Misnamed,
    NoSuchItem,
    Parameters,
    Phase,
    Sighting,
    Start,
    as_text,
    part,
    phase_of,
    rows,
)

_JOBS = "/api/2.2/jobs"
_WORKSPACE = "/api/2.0/workspace"
_LIVE = ("QUEUED", "PENDING", "RUNNING", "TERMINATING", "BLOCKED", "WAITING_FOR_RETRY")
_ENDED = ("TERMINATED", "SKIPPED", "INTERNAL_ERROR")
_BROKEN = ("FAILED", "TIMEDOUT", "INTERNAL_ERROR")
_NOT_RUN = ("SKIPPED", "UPSTREAM_FAILED", "MAXIMUM_CONCURRENT_RUNS_REACHED", "EXCLUDED", "DISABLED")
_PHASES: dict[str, Phase] = {
    **dict.fromkeys(_LIVE, "live"),
    **dict.fromkeys(("SUCCESS", "SUCCESS_WITH_FAILURES"), "succeeded"),
    **dict.fromkeys((*_BROKEN, *_NOT_RUN), "failed"),
    **dict.fromkeys(("CANCELED", "UPSTREAM_CANCELED"), "cancelled"),
}
_RUNS_KEPT = timedelta(days=59)  # the service keeps 60


def locate(client: Client, task: Task, cluster: str | None) -> "Job":
    def found() -> int | None:
        if task.kind == "job":
            return _job_id(client, task.runs)
        _check_notebook(client, task.runs)
        return None

    job_id = client.remembered((task.kind, task.runs), NAMES_KEPT, found)
    place = f"{client.base}/jobs/{job_id}" if job_id else f"{client.base}{task.runs}"
    return Job(client, f"{task.kind} {task.runs!r}", place, job_id, task, cluster)


@dataclass
class Job:
    """A notebook runs as a job of one task, submitted for that run alone."""

    client: Client
    label: str
    place: str
    job_id: int | None
    task: Task
    cluster: str | None
    takes_token: bool = True
    lists_parameters: bool = False
    defaults: Parameters = field(default_factory=dict)

    def start(self, parameters: Parameters, token: str) -> Start:
        texts = {name: as_text(value) for name, value in parameters.items()}
        body: dict[str, object] = {"idempotency_token": token}
        if self.job_id:
            body |= {"job_id": self.job_id} | ({"job_parameters": texts} if texts else {})
            return Start(f"{_JOBS}/run-now", body)
        notebook = {
            "notebook_path": self.task.runs,
            "source": "WORKSPACE",
            "base_parameters": texts,
        }
        task: dict[str, object] = {"task_key": "notebook", "notebook_task": notebook}
        if self.cluster:
            task["existing_cluster_id"] = self.cluster
        return Start(f"{_JOBS}/runs/submit", body | {"run_name": self._run_name, "tasks": [task]})

    def started(self, reply: Mapping[str, Any], location: str) -> str | None:
        return str(reply["run_id"]) if isinstance(reply.get("run_id"), int) else None

    def link(self, run_id: str) -> str | None:
        return f"{self.client.base}/jobs/{self.job_id}/runs/{run_id}" if self.job_id else None

    def look(self, run_id: str) -> Sighting:
        return _sighting({**self.client.ask(f"{_JOBS}/runs/get", run_id=run_id), "run_id": run_id})

    def cancel(self, run_id: str) -> None:
        self.client.ask(f"{_JOBS}/runs/cancel", {"run_id": int(run_id)})

    def errors(self, run: Sighting) -> Iterator[ActivityError]:
        pages = self.client.pages(f"{_JOBS}/runs/get", run_id=run.id)
        tries = [task for page in pages for task in rows(page, "tasks")]
        tries.sort(key=lambda task: task.get("attempt_number") or 0)
        for key, task in {str(task.get("task_key")): task for task in tries}.items():
            if (seen := _sighting(task)).status in _BROKEN:
                said = None
                with suppress(Refused):  # some kinds of task have no output
                    said = self.client.ask(f"{_JOBS}/runs/get-output", run_id=seen.id).get("error")
                kind = next((name for name in task if name.endswith("_task")), "task")
                yield ActivityError(key, kind, seen.status, str(said or seen.message), seen.id)

    def runs_since(self, moment: datetime) -> list[Sighting]:
        if moment < self.client.service_time() - _RUNS_KEPT:
            raise Forgotten
        which = {"job_id": self.job_id} if self.job_id else {"run_type": "SUBMIT_RUN"}
        since = int(moment.timestamp() * 1000)
        pages = self.client.pages(f"{_JOBS}/runs/list", start_time_from=since, limit=25, **which)
        runs = [run for page in pages for run in rows(page, "runs")]
        return [_sighting(r) for r in runs if self.job_id or r.get("run_name") == self._run_name]

    def live_runs(self) -> Iterator[list[str]]:
        for page in self.client.pages(f"{_JOBS}/runs/list", active_only=True, limit=25):
            yield [str(run.get("run_id")) for run in rows(page, "runs")]

    @property
    def _run_name(self) -> str:
        return f"loadbook {self.task.name}"


def _job_id(client: Client, typed: str) -> int:
    def jobs(**query: str) -> dict[int, str]:
        pages = client.pages(f"{_JOBS}/list", limit=100, **query)
        found = (job for page in pages for job in rows(page, "jobs") if "job_id" in job)
        return {job["job_id"]: str(part(job, "settings").get("name")) for job in found}

    if re.fullmatch(r"[1-9][0-9]{0,17}", typed):
        try:
            client.ask(f"{_JOBS}/get", job_id=typed)
            return int(typed)
        except Refused as refusal:
            if not refusal.missing:
                raise
    alike = jobs(name=typed)  # in any case
    matches = [number for number, name in alike.items() if name == typed] or list(alike)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise Misnamed(
            f"{client.service} has {len(matches)} jobs named {typed!r}. Give the id of one: "
            f"{', '.join(map(str, matches))}."
        )
    raise NoSuchItem(
        f"{client.service} has no job {typed!r} that its identity may see. "
        f"{suggest(typed, jobs().values())}"
    )


def _check_notebook(client: Client, path: str) -> None:
    try:
        if client.ask(f"{_WORKSPACE}/get-status", path=path).get("object_type") != "DIRECTORY":
            return
        folder = path
    except Refused as refusal:
        if not refusal.missing:
            raise
        folder = posixpath.dirname(path)
    try:
        near = rows(client.ask(f"{_WORKSPACE}/list", path=folder), "objects")
    except Refused:
        hint = f"Its identity sees no folder {folder!r} either."
    else:
        hint = suggest(path, [str(row.get("path")) for row in near])
    raise NoSuchItem(f"{client.service} has no notebook {path!r}. {hint}")


def _as_state(status: Mapping[str, Any]) -> dict[str, Any]:
    """`state` is deprecated in favour of `status`, which tells the same in other words."""
    end = part(status, "termination_details")
    code = str(end.get("code") or "").removeprefix("USER_")
    return {
        "life_cycle_state": "PENDING" if status.get("state") == "WAITING" else status.get("state"),
        "result_state": code if code in _PHASES or not code else "FAILED",
        "state_message": end.get("message"),
    }


def _sighting(run: Mapping[str, Any]) -> Sighting:
    state = part(run, "state") or _as_state(part(run, "status"))
    life = str(state.get("life_cycle_state"))
    status = str(state.get("result_state") or life) if life in _ENDED else life
    began, page = run.get("start_time"), str(run.get("run_page_url"))
    return Sighting(
        id=str(run.get("run_id")),
        phase=phase_of(status, _PHASES, ended=life in _ENDED or bool(run.get("end_time"))),
        status=status,
        message=str(state.get("state_message") or ""),
        link=page if re.fullmatch(r"https?://[!-~]{1,900}", page) else None,
        started=datetime.fromtimestamp(began / 1000, UTC) if began else None,
        on_demand=run.get("trigger") in (None, "ONE_TIME"),
    )
