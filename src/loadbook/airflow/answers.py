"""What a loadbook call may ask of Airflow, answered in the task's own process."""

import json
from typing import Any

from airflow.sdk import Connection, Variable
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError
from airflow.sdk.log import mask_secret

from loadbook.airflow import names
from loadbook.errors import LoadbookError, suggest

_FIELDS = ("password", "login", "host", "port", "schema")


def reply_to(question: str, about: str, task_instance: Any) -> dict[str, object]:
    try:
        if question == "secret":
            mask_secret(value := _secret(about))
            return {"answer": value}
        return {"answer": _is_running(about, task_instance)}
    except LoadbookError as error:
        return {"error": str(error), "passing": False}
    except Exception as error:  # a backend's own words may hold a value
        said = f"Airflow could not be asked about {about} ({type(error).__name__})."
        return {"error": f"{said} See its API server's log.", "passing": True}


def _secret(name: str) -> str:
    conn_id, is_field, field = name.partition("/")
    if not is_field:
        if (value := Variable.get(name, default=None)) is None:
            raise LoadbookError(
                f"Airflow has no variable {name}. Add it, or name a connection's field, as in "
                "{secret: CONNECTION/password}."
            )
        return str(value)
    try:
        connection = Connection.get(conn_id)
    except AirflowNotFoundException:
        raise LoadbookError(
            f"Airflow has no connection {conn_id}, which the secret {name} names. Add it."
        ) from None
    fields = {**connection.extra_dejson, **{one: getattr(connection, one) for one in _FIELDS}}
    filled = {one: value for one, value in fields.items() if value not in (None, "")}
    if field not in filled:
        raise LoadbookError(
            f"Airflow's connection {conn_id} has no {field}. Fill it in. {suggest(field, filled)}"
        )
    value = filled[field]
    return value if isinstance(value, str) else json.dumps(value)


def _is_running(trigger: str, task_instance: Any) -> bool:
    try:
        return bool(task_instance.get_dagrun_state(*names.dag_run_of(trigger)) == "running")
    except AirflowRuntimeError as error:
        if (error.error.detail or {}).get("status_code") == 404:  # it has been deleted
            return False
        raise
