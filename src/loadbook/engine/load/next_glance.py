"""Work out, as a load commits, what its next glance should find."""

from dataclasses import replace

import pyarrow.compute as pc

from loadbook.engine.load.course import Course, since_after
from loadbook.engine.load.glance import Witness, glance_for, is_small
from loadbook.engine.load.ports import Ports
from loadbook.engine.load.reading import Read
from loadbook.model.receipt import Glance, Receipt


def next_glance(
    course: Course, source: object, ports: Ports, read: Read, receipt: Receipt
) -> Glance | None:
    """Only where a load of the same rows again would have nothing to do and nothing to say."""
    counts = receipt.counts
    if not isinstance(source, Witness) or not source.request or not read.complete:
        return None
    if not (course.cursor and read.mark and receipt.boundary and is_small(course.table, receipt)):
        return None
    if course.finds_deletes or counts.read != counts.written + counts.unchanged:
        return None
    if any(seen.future or seen.changed for seen in read.slices):
        return None
    cursor = course.cursor
    since = since_after(course.load, cursor, read.mark)
    if since is None:
        return None
    lowest = cursor.scalar(since)
    rows = [
        batch.filter(pc.greater_equal(cursor.values(batch), lowest).fill_null(True))
        for batch in source.rows
    ]
    request = replace(source.request, since=since)
    return glance_for(course.load, ports, course.table, receipt, request, rows)
