"""Choosing where a job runs, and running tasks on a Dask cluster."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from knc_dask.model.errors import UserError
from knc_dask.model.settings import ClusterSettings
from knc_dask.pipeline.runner import Future, Progress, Runner, ThreadRunner, no_progress

if TYPE_CHECKING:
    from distributed import Client

IN_PROCESS_BYTES = 512 * 2**20  # decoded input up to which starting processes does not pay


def count_cpus() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_runner(cluster: ClusterSettings, n_bytes: int, progress: Progress = no_progress) -> Runner:
    """A runner for an input of about `n_bytes`. Close it, or use it in a `with` block."""
    asked = cluster.workers or cluster.memory_limit or cluster.scheduler
    if not asked and n_bytes <= IN_PROCESS_BYTES:
        return ThreadRunner(count_cpus(), progress)

    from distributed import Client

    with ExitStack() as owned:
        address = cluster.scheduler or owned.enter_context(_local_cluster(cluster))
        try:
            client = owned.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot reach the Dask scheduler at {address}: {error}") from error
        runner = DaskRunner(client, progress)
        runner.owned = owned.pop_all()
    return runner


def _local_cluster(cluster: ClusterSettings) -> Any:
    from dask.utils import parse_bytes
    from distributed import LocalCluster

    try:
        limit = parse_bytes(cluster.memory_limit) if cluster.memory_limit else "auto"
    except ValueError:
        raise UserError(f"The memory limit is {cluster.memory_limit!r}; try 1GiB.") from None
    return LocalCluster(
        n_workers=cluster.workers or count_cpus(),
        threads_per_worker=1,
        memory_limit=limit,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


class DaskRunner(Runner):
    """The workers of a Dask cluster."""

    def __init__(self, client: "Client", progress: Progress = no_progress) -> None:
        client.wait_for_workers(1)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [(worker["memory_limit"] or 2**40, worker["nthreads"]) for worker in workers]
        self.client, self.progress = client, progress
        self.n_threads = sum(threads for _, threads in limits)
        self.memory_bytes = sum(memory for memory, _ in limits)
        self.task_memory_bytes = min(memory // threads for memory, threads in limits)
        self.owned = ExitStack()  # what to stop on closing

    def submit(self, function: Callable[..., Any], *args: Any) -> Future:
        return self.client.submit(function, *args, pure=False)

    def submit_pieces(
        self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> list[Future]:
        import dask

        if not (calls and dask.is_dask_collection(calls[0][0])):
            return super().submit_pieces(function, calls)
        # As one graph, so that work which the pieces share is done once.
        return self.client.compute([dask.delayed(function, pure=False)(*args) for args in calls])

    def as_completed(self, tasks: Sequence[Future]) -> Iterable[Future]:
        from distributed import as_completed

        return as_completed(tasks, loop=self.client.loop)

    def close(self) -> None:
        self.owned.close()
