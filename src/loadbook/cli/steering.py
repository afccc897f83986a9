"""Commands that step in by hand. Each is kept on record, with who, when and why."""

from typing import Annotated

from typer import Argument, Exit, Option

from loadbook.cli.call import FAILED, calling
from loadbook.cli.options import Env, Folder, Json

Reason = Annotated[str | None, Option("--reason", metavar="TEXT", help="Why, for the record.")]
Jobs = Annotated[
    list[str], Argument(metavar="JOB...", help="Names, or selections: raw_*, tag:ap, name+.")
]


def stop(
    batch: Annotated[
        str | None, Argument(metavar="[BATCH]", help="Default: the only one at work.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Stop every batch.")] = False,
    reason: Reason = None,
    wait: Annotated[
        int | None,
        Option(
            "--wait",
            metavar="SECONDS",
            min=0,
            max=86400,
            help="How long to wait for it to end. Default: 120.",
        ),
    ] = None,
    project: Folder = None,
    env: Env = None,
    json: Json = False,
) -> None:
    """End a live run cleanly, wherever it runs.

    Its remote runs are cancelled, even those of a process that has died. `run` resumes it, and
    `run --due` leaves it alone.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import steering

        result = call.project().stop(batch, all=every, reason=reason, wait=wait)
        call.screen.document(result)
        steering.stopped(call, result)
        raise Exit(0 if result.succeeded else FAILED)


def pause(
    jobs: Jobs, reason: Reason = None, project: Folder = None, env: Env = None, json: Json = False
) -> None:
    """Hold a job out of every run, without a deployment.

    Runs go on and succeed without it. An attempt that has begun is left to finish.
    """
    with calling(project, env, json) as call:
        from loadbook.cli.show import steering

        result = call.project().pause(jobs, reason=reason)
        call.screen.document(result)
        steering.paused(call, result)


def unpause(
    jobs: Jobs, reason: Reason = None, project: Folder = None, env: Env = None, json: Json = False
) -> None:
    """Let a paused job run again."""
    with calling(project, env, json) as call:
        from loadbook.cli.show import steering

        result = call.project().unpause(jobs, reason=reason)
        call.screen.document(result)
        steering.unpaused(call, result)
