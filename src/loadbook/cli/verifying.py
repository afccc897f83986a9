"""Compare sources with targets, and mend what differs."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from loadbook.cli.call import FAILED, Call, calling
from loadbook.cli.options import Env, Exclude, Folder, Json, Select

if TYPE_CHECKING:
    from loadbook.model.verification import Sample, Values, Verification

_MOST_COLUMNS = 6
_LONGEST_VALUE = 40
_COLOURS = {"equal": "green", "repaired": "green", "differs": "bold red", "failed": "bold red"}


def verify(
    select: Select = None,
    exclude: Exclude = None,
    quick: Annotated[
        bool,
        Option("--quick", help="Compare sums per key range, and read only ranges that differ."),
    ] = False,
    repair: Annotated[
        bool, Option("--repair", help="Write the rows that differ. The watermark stays.")
    ] = False,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """Compare each load's source with its target, by key and value.

    Shows missing, extra and changed rows, and which of them no run would ever pick up. Exits
    with 1 if anything differs and was not repaired.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.progress import Progress
        from loadbook.cli.running import TRIGGER
        from loadbook.cli.show.runs import troubles
        from loadbook.cli.words import tally

        errors: set[str | None] = set()

        def show(result: "Verification") -> None:
            if result.status != "failed" or result.error not in errors:
                _show(call, result)
            errors.add(result.error)

        with Progress(call.screen) as progress:
            results = call.project().verify(
                select=select or (),
                exclude=exclude or (),
                quick=quick,
                repair=repair,
                trigger=TRIGGER,
                on_event=progress.notices,
                on_result=show,
            )
        call.screen.document(results)
        failed = [(one.job, "failed", one.error) for one in results if one.status == "failed"]
        if len(failed) > len({error for *_, error in failed}):  # some were not shown
            troubles(call.screen, failed)
        if len(results) > 1:
            call.screen.line((tally(map(_state, results)) + ".", "bold"))
        lasting = [one.job for one in results if one.differences > one.pending]
        if lasting and not repair:
            chosen = (word for job in lasting for word in ("-s", job))
            call.screen.command("To mend:", call.spell("verify", "--repair", *chosen))
        raise Exit(0 if all(result.succeeded for result in results) else FAILED)


def _state(result: "Verification") -> str:
    return "repaired" if result.repaired else result.status


def _show(call: Call, result: "Verification") -> None:
    from loadbook.cli.words import count, span

    screen, state = call.screen, _state(result)
    compared = result.status in ("equal", "differs")
    work = f" ({count(result.rows_read, 'row')} read, {span(result.seconds)})" if compared else ""
    found = f": {result.tally}" if result.tally else ""
    screen.line(
        (result.job, "bold"), " ", (state, _COLOURS.get(state, "yellow")), found, (work, "dim")
    )
    if result.samples:
        rows = [
            (one.kind, _listed(one.key), "next run" if one.pending else "never", _change(one))
            for one in result.samples
        ]
        screen.table(("row", "key", "picked up", "source / target"), rows, indent=2)
        if more := result.differences - len(rows):
            screen.line((f"  and {more:,} more", "dim"))
    if result.differences and not result.repaired:
        screen.paragraph(_outlook(result), indent=2)
    for note in result.notes:
        screen.paragraph((note, "dim"), indent=2)
    if result.error:
        screen.paragraph(("error: ", "bold red"), result.error, indent=2)


def _outlook(result: "Verification") -> str:
    never = result.differences - result.pending
    if result.rows_repaired:
        return f"Repaired: {result.rows_repaired:,} of {result.differences:,}."
    if not never:
        return "The next run will pick up all of this."
    pending = f" The next run will pick up the other {result.pending:,}." if result.pending else ""
    return f"No run would ever pick up {never:,} of these.{pending}"


def _listed(values: "Values") -> str:
    return _some([f"{name}={_brief(value)}" for name, value in values.items()])


def _change(sample: "Sample") -> str:
    twice = [f"held {sample.copies} times"] if sample.copies > 1 else []
    pairs = ((name, value, sample.target[name]) for name, value in sample.source.items())
    return _some([*twice, *(f"{name}: {_brief(a)} / {_brief(b)}" for name, a, b in pairs)])


def _some(parts: list[str]) -> str:
    more = f", and {len(parts) - _MOST_COLUMNS} more" if len(parts) > _MOST_COLUMNS else ""
    return ", ".join(parts[:_MOST_COLUMNS]) + more


def _brief(value: str | None) -> str:
    if value is None:
        return "null"
    text = f"{value[:_LONGEST_VALUE]}..." if len(value) > _LONGEST_VALUE else value
    return repr(text) if text != text.strip() or text in ("", "null") else text
