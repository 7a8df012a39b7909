"""Run tasks in this process, or on a Dask cluster. Either way their results meet in the shared folders."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, Protocol

from quanvex.errors import DivergedError, QuanvexError, extra
from quanvex.memory import keep_freed_memory
from quanvex.progress import Reporter
from quanvex.study.workspace import Workspace


class Task(Protocol):
    def done(self, space: Workspace) -> bool: ...

    def run(self, space: Workspace) -> None: ...


# Yields once per finished task. If the flag is set, a task that diverges is left undone and the others go on.
Execute = Callable[[Workspace, Sequence[Task], bool], Iterator[None]]

_CONNECT_SECONDS = 10
_one_at_a_time = threading.Lock()  # a process has one random generator, whatever threads its worker was given


def in_process(space: Workspace, tasks: Sequence[Task], tolerant: bool) -> Iterator[None]:
    for task in tasks:
        yield _attempt(space, task, tolerant)  # type: ignore[func-returns-value]


@contextmanager
def executor(address: str | None, reporter: Reporter) -> Iterator[Execute]:
    if address is None:
        yield in_process
        return
    distributed = extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QuanvexError(f"No Dask scheduler answers at {address}: {error}.") from None
    sent: dict[Workspace, Any] = {}

    def on_cluster(space: Workspace, tasks: Sequence[Task], tolerant: bool) -> Iterator[None]:
        if not client.nthreads():
            reporter.say(f"Waiting for a worker to join {address}.")
        if space not in sent:  # a task and not scattered data, so that it outlives any worker
            sent[space] = client.submit(_unpack, pickle.dumps(space), version("quanvex"), pure=False)
        # In the order given, where Dask's own would be random: neighbours share inputs, and short tasks come late.
        futures = [
            client.submit(_on_worker, sent[space], task, tolerant, pure=False, priority=-place)
            for place, task in enumerate(tasks)
        ]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise QuanvexError(
                f"The cluster lost a task, perhaps for want of memory ({error}). Run the command again to go on."
            ) from error

    with client:
        yield on_cluster


def _attempt(space: Workspace, task: Task, tolerant: bool) -> None:
    with suppress(*[DivergedError] * tolerant):
        task.run(space)


def _unpack(packed: bytes, driver: str) -> Workspace:
    if version("quanvex") != driver:
        raise QuanvexError(
            f"A worker has Quanvex {version('quanvex')} and this machine has {driver}. Install one on all."
        )
    return pickle.loads(packed)


def _on_worker(space: Workspace, task: Task, tolerant: bool) -> None:
    for folder in (space.folder.tasks, *space.caches.values()):
        if not folder.is_dir():
            raise QuanvexError(
                f"A worker cannot see {folder}. The data, the run folder and the cache (QUANVEX_CACHE) must lie at "
                "the same paths on every machine."
            )
    keep_freed_memory()
    with _one_at_a_time:
        if not task.done(space):  # a worker may have finished it just before it, or an earlier driver, died
            _attempt(space, task, tolerant)
