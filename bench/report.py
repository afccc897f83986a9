"""Figures as Markdown tables, each held against what it must reach."""

from bench.contest import FLOOR
from bench.measuring import typical
from bench.scale import FACTOR, RECENT

MOST_TIME_GROWTH = 12
MOST_MEMORY_GROWTH = 1.5
ABOUT_THE_SAME = 1.5


def shown(cost):
    return f"{_seconds(cost.wall)}, {_seconds(cost.cpu)} CPU, {cost.peak_mb:,.0f} MB"


def contest_table(results):
    heads = ["Job", "loadbook", "dlt", "Floor", "Times dlt's speed", "Must reach", "Goal"]
    return _table(heads, map(_contest_row, results))


def _contest_row(result):
    job, costs = result.job, {name: typical(found) for name, found in result.costs.items()}
    ours, theirs, floor = costs.get("loadbook"), costs.get("dlt"), costs.get(FLOOR)
    musts, speed = [], ours and theirs and theirs.wall / ours.wall
    if speed and job.must:
        musts.append(_judged(f"{job.must:g}", speed >= job.must))
    if ours and job.most_mb:
        musts.append(_judged(f"under {job.most_mb} MB", ours.peak_mb < job.most_mb))
    if ours and job.most_requests:
        met = ours.requests <= job.most_requests * result.tables
        musts.append(_judged(f"{job.most_requests} requests", met))
    if ours and floor and job.most_floors:
        times = ours.wall / floor.wall
        limit = f"{job.most_floors:g} times the floor"
        musts.append(f"{_judged(limit, times <= job.most_floors)} ({times:.2f})")
    return [
        result.title,
        *(cost and shown(cost) + _requests(cost, result.tables) for cost in (ours, theirs)),
        floor and _seconds(floor.wall),
        speed and f"{speed:.1f}",
        "; ".join(musts),
        speed and job.goal and f"{job.goal:g}: {'met' if speed >= job.goal else 'not met'}",
    ]


def change_table(results):
    """Of (job, how many changes, each round's cost)."""
    rows = []
    for job, changes, costs in results:
        cost, musts = typical(costs), []
        rate = changes / cost.wall
        if job.least_rate:
            musts.append(_judged(f"{job.least_rate:,} a second", rate >= job.least_rate))
        if job.most_mb:
            musts.append(_judged(f"under {job.most_mb:,} MB", cost.peak_mb < job.most_mb))
        rows.append([job.title, f"{changes:,}", shown(cost), f"{rate:,.0f}", "; ".join(musts)])
    return _table(["`cdc_merge` from", "Changes", "loadbook", "A second", "Must reach"], rows)


def scale_table(costs, sizes):
    heads = ["Size", "Pattern", "Run", "At that size", f"At {FACTOR} times", "Time", "Memory"]
    rows = []
    for (shape, pattern, step), (small, large) in costs.items():
        most_time = ABOUT_THE_SAME if step == RECENT else MOST_TIME_GROWTH
        rows.append(
            [
                *(f"{sizes[shape]:,} {shape}", f"`{pattern}`", step, shown(small), shown(large)),
                _growth(large.wall / small.wall, most_time),
                _growth(large.peak_mb / small.peak_mb, MOST_MEMORY_GROWTH),
            ]
        )
    return _table(heads, rows)


def _growth(times, most):
    return f"{times:.2f} times" + ("" if times <= most else f": **over {most:g}**")


def _judged(limit, met):
    return f"{limit}: {'met' if met else '**missed**'}"


def _requests(cost, tables):
    return "" if cost.requests is None else f", {cost.requests / tables:.1f} requests a table"


def _seconds(seconds):
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(cell or '' for cell in line)} |" for line in lines)
