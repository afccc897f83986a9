"""Work through items in several threads, where one failure ends the rest."""

import threading
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from loadbook.model.cancel import Cancel

Item = TypeVar("Item")


def started(work: Callable[[], object], name: str | None = None) -> threading.Thread | None:
    """None if the system has no thread to give. A daemon, so that work which cannot be ended does
    not keep the process from exiting."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def side_by_side(
    items: Iterable[Item],
    do: Callable[[Item, Cancel], object],
    helpers: int,
    cancel: Cancel,
    recruit: Callable[[], int] = lambda: 0,
) -> None:
    """This thread works too. Items are drawn one at a time, and the first failure is raised.

    As each is drawn, `recruit` says how many more helpers to start."""
    waiting, drawing = iter(items), threading.Lock()
    failures: list[BaseException] = []
    threads: list[threading.Thread | None] = []
    rest = Cancel()

    def work() -> None:
        try:
            while not rest.fired:
                with drawing:
                    if not (drawn := list(islice(waiting, 1))):
                        return
                    threads.extend([started(work) for _ in range(recruit())])
                do(drawn[0], rest)
        except BaseException as error:
            failures.append(error)
            rest.fire("Another part of the read failed.")

    with cancel.ends(lambda: rest.fire(cancel.reason)):
        threads.extend([started(work) for _ in range(helpers)])
        work()
        for thread in filter(None, threads):  # it sees those that are added meanwhile
            thread.join()
    cancel.check()
    if failures:
        raise failures[0]
