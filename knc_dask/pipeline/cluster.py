"""Choosing where a job runs, and running tasks on a Dask cluster."""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

from knc_dask.model.errors import UserError
from knc_dask.model.settings import ClusterSettings
from knc_dask.model.version import VERSION
from knc_dask.pipeline.runner import Future, Progress, Runner, ThreadRunner, no_progress

if TYPE_CHECKING:
    from distributed import Client

IN_PROCESS_BYTES = 512 * 2**20  # decoded input up to which starting processes does not pay
WORKER_BYTES = 2**20  # decoded input that is worth one more local worker
WAIT_SECONDS = 300  # for a cluster's first worker

_WORKER_CONFIG = {
    # With one thread, pausing frees nothing, so a worker that paused would never go on.
    "distributed.worker.memory.pause": False,
    # Dask's own trim threshold has glibc map every array afresh, at a page fault for each 4 KB.
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 * 2**20,
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",  # one pool, not two
}


def count_cpus() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_dask(cluster: ClusterSettings) -> ClusterSettings:
    """The same, but never in process: by default Dask's configured scheduler or a local cluster."""
    import dask

    if cluster.workers or cluster.memory_limit or cluster.scheduler:
        return cluster
    address = dask.config.get("scheduler-address", None)
    return replace(cluster, scheduler=address, memory_limit=None if address else "auto")


def open_runner(
    cluster: ClusterSettings,
    n_bytes: int,
    progress: Progress = no_progress,
    reads: Iterable[str] = (),
    writes: str | None = None,
) -> Runner:
    """A runner for an input of about `n_bytes`. Close it, or use it in a `with` block.

    Workers that run another release, or cannot see `reads` or `writes`, are refused here.
    """
    asked = cluster.workers or cluster.memory_limit or cluster.scheduler
    if not asked and n_bytes <= IN_PROCESS_BYTES:
        return ThreadRunner(count_cpus(), progress)

    from distributed import Client

    with ExitStack() as owned:
        address = cluster.scheduler or owned.enter_context(_local_cluster(cluster, n_bytes))
        try:
            client = owned.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"Cannot reach the Dask scheduler at {address}: {error}") from error
        runner = DaskRunner(client, progress)
        check_visible(runner, reads, writes)
        runner.owned = owned.pop_all()
    return runner


def check_visible(runner: Runner, reads: Iterable[str] = (), writes: str | None = None) -> None:
    """Refuse local paths that a worker cannot see: files to read, and a folder to write in."""
    if not isinstance(runner, DaskRunner):
        return
    paths = [path for path in reads if "://" not in path and os.path.exists(path)]
    paths = [*paths[:4], *paths[4:][-4:]]  # the files of one table share a disk
    if writes and "://" not in writes:
        os.makedirs(writes, exist_ok=True)
        paths.append(writes)
    for worker, hidden in _ask_workers(runner.client, _first_hidden, paths).items():
        if hidden:
            raise UserError(
                f"The Dask worker at {worker} cannot see {hidden}. Keep data, models, outputs and "
                "--scratch where every worker reaches them, such as on S3 or a shared disk."
            )


class DaskRunner(Runner):
    """The workers of a Dask cluster."""

    def __init__(self, client: "Client", progress: Progress = no_progress) -> None:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise ConnectionError(
                f"The Dask scheduler at {client.scheduler.address} has had no worker for "
                f"{WAIT_SECONDS} s. Start one, and run again."
            ) from None
        _check_releases(client)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [(worker["memory_limit"] or 2**40, worker["nthreads"]) for worker in workers]
        self.client, self.progress = client, progress
        self.n_threads = sum(threads for _, threads in limits)
        self.worker_threads = max(threads for _, threads in limits)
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

    def __exit__(self, *exc_info: object) -> None:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        error = exc_info[1]
        lost = (
            self.client.status != "running"
            or isinstance(error, CommClosedError)
            or getattr(error, "reason", None) == "scheduler-connection-lost"
        )
        self.close()
        if isinstance(error, KilledWorker):
            raise ChildProcessError(
                f"Workers died {error.allowed_failures + 1} times on the task {error.task}, most "
                "likely for lack of memory. Give them more, and run again to resume."
            ) from error
        if lost and isinstance(error, Exception) and not isinstance(error, UserError):
            raise ConnectionError(
                "The connection to the Dask scheduler was lost. Run again to resume."
            ) from error


@contextmanager
def _local_cluster(cluster: ClusterSettings, n_bytes: int) -> Iterator[Any]:
    import dask
    from dask.system import CPU_COUNT
    from dask.utils import parse_bytes
    from distributed import LocalCluster

    size = cluster.memory_limit or "auto"
    try:
        limit = size if size == "auto" else parse_bytes(size)
    except ValueError:
        raise UserError(f"The memory limit is {size!r}; try 1GiB.") from None
    with (
        dask.config.set(_WORKER_CONFIG),
        _caller_untouched(),
        LocalCluster(
            n_workers=cluster.workers or min(CPU_COUNT, max(n_bytes // WORKER_BYTES, 2)),
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,  # a task's error reaches the caller in any case
            preload=[__name__],
        ) as local,
    ):
        yield local


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the driver, which then stops them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _caller_untouched() -> Iterator[None]:
    """Keep starting workers from running the caller's script, or changing its environment.

    Python does not import `__main__` again in a new process if its spec has that name, so the
    script needs no `if __name__ == "__main__"`. Dask sets the workers' variables in this process.
    """
    import dask

    main = sys.modules["__main__"]
    spec, names = main.__spec__, dask.config.get("distributed.nanny.pre-spawn-environ")
    variables = {name: os.environ.get(name) for name in [*names, "PYTHONHASHSEED"]}
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _check_releases(client: "Client") -> None:
    def release() -> str:  # nested, so that it is sent whole to a process without this package
        try:
            return f"knc-dask {importlib.import_module('knc_dask').__version__}"
        except ImportError:
            return "no knc-dask"

    found = {f"worker at {name}": has for name, has in _ask_workers(client, release).items()}
    for place, has in {"scheduler": client.run_on_scheduler(release), **found}.items():
        if has != f"knc-dask {VERSION}":
            raise UserError(
                f"The Dask {place} has {has}, but this is knc-dask {VERSION}. "
                "Install the same release on the scheduler and on every worker."
            )


def _ask_workers(client: "Client", function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """The answers by address, without those of workers that are just leaving."""
    answers = client.run(function, *args, on_error="return")
    return {name: answer for name, answer in answers.items() if not isinstance(answer, Exception)}


def _first_hidden(paths: list[str]) -> str | None:
    return next((path for path in paths if not os.path.exists(path)), None)
