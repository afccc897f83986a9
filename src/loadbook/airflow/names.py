"""Names as Airflow allows them."""

import hashlib
import re
from collections.abc import Container
from urllib.parse import quote

START, FINISH = "loadbook.start", "loadbook.finish"
_LONGEST = 200


def key(name: str, taken: Container[str] = (), *, dots: bool = True) -> str:
    """The name itself where it will do. Otherwise a digest keeps it apart from its lookalikes."""
    plain = re.sub(r"[^\w.-]|\.(?=\.)" if dots else r"[^\w-]", "_", name)
    if plain == name and name not in taken and len(name) <= _LONGEST:
        return name
    return f"{plain[: _LONGEST - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def asset_uri(project: str, environment: str, load: str) -> str:
    return "loadbook://" + "/".join(quote(part, safe="") for part in (project, environment, load))


def trigger(dag_id: str, run_id: str) -> str:
    """As loadbook's log records a DAG run."""
    return f"airflow {dag_id} {run_id}"


def dag_run_of(trigger: str) -> tuple[str, str]:
    _, dag_id, run_id = trigger.split(" ", 2)
    return dag_id, run_id
