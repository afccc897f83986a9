"""How the Spark engine finds its cluster, and what it sends there."""

import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from loadbook.spec.values import Spec, TimeLimit, lower_case

ENGINES = ("local", "spark")
Engine = Annotated[Literal["local", "spark"], BeforeValidator(lower_case)]

_MASTER = re.compile(
    r"local(\[(\*|[1-9]\d*)(, ?[1-9]\d*)?\])?|yarn|k8s://[^\s@]+|sc://[^\s@]+"
    r"|spark://[^\s@/,]+:\d{1,5}(,[^\s@/,]+:\d{1,5})*"
)
_PRIVATE = re.compile(r"(secret|password|token|secret\.key|account\.key(\..*)?)$", re.IGNORECASE)


def _master(text: str) -> str:
    if re.search(r";token=", text, re.IGNORECASE):
        raise ValueError(
            "It holds a token. Put the whole URL in the variable SPARK_REMOTE instead."
        )
    if not _MASTER.fullmatch(text):
        raise ValueError(
            "This is not a master URL. Write spark://HOST:7077, yarn, k8s://https://HOST:PORT, "
            "sc://HOST:15002 or local[4]."
        )
    return text


def _conf(conf: dict[str, str]) -> dict[str, str]:
    for name in conf:
        if not name.startswith("spark."):
            raise ValueError(f"{name!r} is not a Spark property: those start with `spark.`.")
        if name in ("spark.master", "spark.remote"):
            raise ValueError(f"Give {name} as `master`.")
        if _PRIVATE.search(name):
            raise ValueError(
                f"{name} is a secret, and specs hold none. Set it in spark-defaults.conf."
            )
    return conf


class Spark(Spec):
    master: Annotated[str, AfterValidator(_master)] | None = Field(
        default=None, description="spark://HOST:7077. Default: the active session, or a local one."
    )
    conf: Annotated[dict[str, str], AfterValidator(_conf)] = Field(
        default_factory=dict, description="Spark properties, for a session that loadbook starts."
    )
    min_rows: int = Field(
        default=500_000, ge=0, description="Smaller reads and rewrites stay on the driver."
    )
    wait: TimeLimit = Field(
        default=timedelta(minutes=2), description="How long to wait for a session or an executor."
    )
    send_secrets: bool = Field(
        default=True, description="If false, executors ask the secret store for themselves."
    )
