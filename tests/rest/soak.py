"""Two processes load a faulty, changing API on one budget: `python -m tests.rest.soak`."""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.rest.erp import Erp
from tests.rest.server import serving
from tests.rest.site import Site

PER_SECOND = 100
AT_ONCE = 5


def soak(folder, endpoints, runs, rows=50, seed=0):
    """The figures. The last two runs come after the changes have stopped."""
    erp = Erp(endpoints, rows, seed)
    with serving(erp) as server:
        site = _site(folder, server.url, erp)
        failed_calls = 0
        for run in range(runs):
            changing = run < runs - 2
            erp.changes_in_mid_read = 0.1 if changing else 0
            for resource in list(erp.resources.values()) * (4 if changing else 0):
                erp.change(resource)
            calls = [
                site.cli.start(f"run {batch} --date {2000 + run}-01-01", CLIENT="only-for-tests")
                for batch in ("odd", "even")
            ]
            for call in calls:
                call.communicate()
            failed_calls += sum(call.returncode != 0 for call in calls)
    log, totals = site.log(), Counter()
    for entry in log:
        names = ("requests", "retries", "seconds_throttled", "rows_pulled", "rows_distinct")
        totals.update({name: entry[name] for name in (*names, "rows_written", "rows_deleted")})
    return {
        "differing": [name for name in erp.resources if _differs(site, name, erp)],
        "failed_calls": failed_calls,
        "errors": [entry["error"] for entry in log if entry["error"]],
        "most_in_a_second": server.most_within(1),
        "most_at_once": server.most_at_once,
        "requests_received": len(server.requests),
        "faults": erp.faults,
        **totals,
    }


def _site(folder, url, erp):
    auth = {"token_url": f"{url}/token", "client_id": "me", "client_secret": {"secret": "CLIENT"}}
    budget = {"rate_limit": f"{PER_SECOND}/second", "max_parallel": AT_ONCE}
    project = {
        "name": "soak",
        "connections": {
            "erp": {"type": "rest", "base_url": url, "auth": {"type": "oauth2", **auth}, **budget},
            "lake": {"type": "delta", "path": "lake"},
        },
        "batches": {half: {"stages": [1], "select": [f"tag:{half}"]} for half in ("odd", "even")},
        "loads": {
            name: resource.spec(name) | {"tags": ["odd" if int(name[1:]) % 2 else "even"]}
            for name, resource in erp.resources.items()
        },
    }
    site = Site(folder, url)
    site.cli.write("loadbook.yaml", json.dumps(project))
    return site


def _differs(site, name, erp):
    rows = erp.resources[name].rows.values()
    wanted = [(r["id"], r["n"], r["owner"]["name"], f"[{r['id']}]") for r in rows]
    return site.rows("id", "n", "owner_name", "tags", table=name) != sorted(wanted)


if __name__ == "__main__":
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        figures = soak(Path(scratch), endpoints=40, runs=20)
    print(json.dumps({**figures, "seconds": round(time.monotonic() - began)}, indent=2))
    over = figures["most_in_a_second"] > PER_SECOND or figures["most_at_once"] > AT_ONCE
    sys.exit(bool(figures["differing"] or over))
