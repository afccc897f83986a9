"""Spark's own failures in a line, without their Java tracebacks."""

import re
import sys
from pathlib import Path

from loadbook.errors import LoadbookError, PassingError

_LONGEST_CAUSE = 400
_LOG_TAIL = 20_000
_FRAMES = r"\n\s+at |\nDriver stacktrace|\n\nJVM stacktrace"
_NAME_ITS_PYTHON = "Name the right interpreter as `spark.pyspark.python` under `spark.conf`."


def of_job(error: Exception) -> LoadbookError:
    text = _text(error)
    if found := re.search(r'Cannot run program "([^"]+)"', text):
        return LoadbookError(
            f"A Spark executor cannot start Python as {found[1]}. Install Python and loadbook "
            f"there on every worker. Or: {_NAME_ITS_PYTHON}"
        )
    if re.search(r"PYTHON_VERSION_MISMATCH|different version", text):
        ours = f"{sys.version_info.major}.{sys.version_info.minor}"
        return LoadbookError(
            f"A Spark executor has another Python than the driver's {ours}. {_NAME_ITS_PYTHON}"
        )
    return PassingError(
        f"Spark could not finish a task: {_cause(text)}. Nothing was committed. See the "
        "executors' logs; if they ran out of memory, raise `spark.executor.memoryOverhead`."
    )


def of_ending(log: Path | None) -> LoadbookError:
    return PassingError(
        "The Spark session ended while it was in use. Nothing was committed. See "
        f"{log or 'its log'}; if its JVM ran out of memory, raise `spark.driver.memory`."
    )


def of_start(error: Exception, log: Path) -> LoadbookError:
    text = _text(error)
    said = log.read_text(errors="replace")[-_LOG_TAIL:] if log.is_file() else ""
    if "UnsupportedClassVersionError" in said:
        return LoadbookError("This Java is too old for Spark. Set JAVA_HOME to Java 17 or 21.")
    if "All masters are unresponsive" in said:
        text = "what listens at `spark.master` does not answer as a master of this Spark version"
    elif "JAVA_GATEWAY_EXITED" in text and said.strip():
        text = said.strip()
    return LoadbookError(
        f"Spark did not start: {_cause(text)}. Check `spark.master` and `spark.conf`."
        + (f" Spark's log is {log}." if said else "")
    )


def _text(error: Exception) -> str:
    try:
        return str(error)
    except Exception:  # py4j asks the JVM for the text, and that may be gone
        return "its JVM has ended"


def _cause(text: str) -> str:
    if of_grpc := re.search(r'RpcError.*?details = "(.*?)"\n', text, re.DOTALL):
        text = of_grpc[1]
    text = re.sub(r"^An error occurred while calling \S+\n: ", "", re.split(_FRAMES, text)[0])
    text = re.sub(r"\b(?:[a-z]\w*\.){2,}\w+(?:Exception|Error): ", "", text)
    return " ".join(text.split())[:_LONGEST_CAUSE].rstrip(".")
