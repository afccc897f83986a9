"""Run by Airflow's own Python, with no loadbook test code: `probe.py FUNCTION ARGUMENTS...`.

With no words, it makes a call for each line of its input, and all other output goes to stderr."""

import gc
import json
import os
import runpy
import site
import sys
from pathlib import Path
from unittest.mock import patch


def parse(file, *packages):
    """What a DAG file makes, and what it touches on the way."""
    import airflow.sdk.bases.operator  # noqa: F401
    import croniter  # noqa: F401 - Airflow's, which starts a process as it is imported

    for folder in packages:
        site.addsitedir(folder)
    touched, before = [], set(sys.modules)

    def overhear(event, about):
        if event.startswith(("socket.connect", "socket.getaddr", "sqlite3.", "subprocess.")):
            touched.append(event)
        elif event == "open" and str(about[0]).endswith((".env", ".db")):
            touched.append(str(about[0]))

    sys.addaudithook(overhear)
    made = runpy.run_path(file)
    dags = sorted(name for name, one in made.items() if hasattr(one, "dag_id"))
    return {"dags": dags, "touched": touched[:], "imported": sorted(set(sys.modules) - before)}


def bag(folder):
    """Each DAG as the scheduler gets it, serialised and read back; and the import errors."""
    from airflow.dag_processing.dagbag import DagBag
    from airflow.serialization.serialized_objects import DagSerialization

    found = DagBag(folder)
    dags = {
        name: _described(dag, DagSerialization.from_dict(DagSerialization.to_dict(dag)))
        for name, dag in found.dags.items()
    }
    errors = {Path(file).stem: error for file, error in found.import_errors.items()}
    return {"dags": dags, "errors": errors}


def _described(dag, stored):
    from airflow.serialization.encoders import encode_timetable

    tasks = {
        task.task_id: {
            "upstream": sorted(task.upstream_task_ids),
            "group": task.task_group.group_id,
            "owner": task.owner,
            "retries": task.retries,
            "pool": task.pool,
            "assets": [asset.uri for asset in task.outlets],
            "shown": task.task_display_name,
        }
        for task in stored.tasks
    }
    return {
        "tasks": tasks,
        "tags": sorted(stored.tags),
        "timetable": encode_timetable(dag.timetable),
        "params": sorted(stored.params),
        "max_active_runs": stored.max_active_runs,
    }


def ticks(cases):
    import pendulum
    from airflow.timetables.base import TimeRestriction
    from airflow.timetables.trigger import CronTriggerTimetable

    found = []
    for schedule, zone, first, last in cases:
        table, moments, info = CronTriggerTimetable(schedule, timezone=zone), [], None
        within = TimeRestriction(pendulum.parse(first), pendulum.parse(last), catchup=True)
        while info := table.next_dagrun_info(
            last_automated_data_interval=info and info.data_interval, restriction=within
        ):
            moments.append(info.logical_date.isoformat())
        found.append(moments)
    return found


def run(file):
    """Each DAG once, with no logical date. Its state, and its tasks' states and tries."""
    from airflow.dag_processing.dagbag import DagBag

    ended = {}
    for name, dag in sorted(DagBag(file).dags.items()):
        made = dag.test(logical_date=None)
        tasks = {one.task_id: [one.state, one.try_number] for one in made.get_task_instances()}
        ended[name] = {"state": made.state, "tasks": tasks}
    return ended


def command(*words):
    from airflow.__main__ import main

    sys.argv[1:] = words
    try:
        main()
    except SystemExit as ended:
        print(ended)
        return not ended.code
    return True


def serve():
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            function, arguments, variables = json.loads(line)
            with patch.dict(os.environ, variables):
                answer = globals()[function](*arguments)
            sys.stdout.flush()
            print(json.dumps(answer, default=str), file=answers, flush=True)


if __name__ == "__main__":
    gc.disable()  # much of the time that Airflow takes to start
    if sys.argv[1:]:
        print(f"\n{json.dumps(globals()[sys.argv[1]](*sys.argv[2:]), default=str)}")
    else:
        serve()
