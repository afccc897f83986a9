"""A load's memory as its pages multiply: `python -m tests.rest.memory`."""

import tempfile
import time
from pathlib import Path

import psutil

from tests.rest.server import serving
from tests.rest.site import Site


def megabytes(folder, pages, rows_a_page=500, text_length=100):
    """What the process held as it asked for each page, and its peak."""
    total, at_pages, peak = pages * rows_a_page, [], 0

    def held():
        return psutil.Process(process.pid).memory_info().rss // 2**20

    def answer(request):
        at_pages.append(held())
        start = request.number("offset")
        items = [
            {"id": n, "at": "2024-01-01T00:00:00Z", "a": {"b": n / 4}, "t": f"{n:0{text_length}}"}
            for n in range(start, min(start + rows_a_page, total))
        ]
        return {"items": items, "total": total}

    with serving(answer) as server:
        endpoint = {"path": "t", "paging": {"type": "offset", "total": "total"}}
        site = Site(folder, server.url).declare(endpoint, keys=["id"])
        with site.cli.start("run") as process:
            while process.poll() is None:
                peak = max(peak, held())
                time.sleep(0.01)
    assert site.log()[-1]["rows_written"] == total
    return at_pages, peak


if __name__ == "__main__":
    for count in (100, 1000, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            paging, most = megabytes(Path(scratch), count)
        print(f"{count} pages of 500 rows: {max(paging)} MB while paging, {most} MB at most")
