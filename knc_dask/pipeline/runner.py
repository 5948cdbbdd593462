"""Where tasks run: the one interface that every stage is written against."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

Future = Any  # Dask's or the standard library's
Progress = Callable[[str, int, int], None]  # stage, tasks done, tasks in all


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


class Runner(ABC):
    """Runs module-level functions as tasks. No result may depend on `n_threads`."""

    n_threads: int  # tasks that can run at once
    worker_threads: int  # the most that share one process
    memory_bytes: int  # of all workers together
    task_memory_bytes: int  # of the smallest worker, per thread
    progress: Progress

    @abstractmethod
    def submit(self, function: Callable[..., Any], *args: Any) -> Future:
        """Start a task. A future among the arguments, or in a list there, arrives as its result."""

    def submit_pieces(
        self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> list[Future]:
        """Start a task per tuple of arguments. The first, a piece, may be a Dask `Delayed`."""
        return [self.submit(function, *args) for args in calls]

    @abstractmethod
    def as_completed(self, tasks: Sequence[Future]) -> Iterable[Future]:
        """The tasks, as they finish."""

    def share(self, value: Any) -> Future:
        """Send a value once, for many tasks to use."""
        return self.submit(_identity, value)

    def wait(self, tasks: Sequence[Future], stage: str | None = None) -> None:
        """Wait for tasks, leaving their results where they are. Raises the first error."""
        report = self.progress if stage else no_progress
        report(stage or "", 0, len(tasks))
        for done, task in enumerate(self.as_completed(tasks), 1):
            if error := task.exception():
                raise error
            report(stage or "", done, len(tasks))

    def gather(self, tasks: Sequence[Future], stage: str | None = None) -> list[Any]:
        """The tasks' results, in order. With a `stage`, progress is shown under that name."""
        self.wait(tasks, stage)
        return [task.result() for task in tasks]

    def reduce(self, combine: Callable[[list[Any]], Any], tasks: Sequence[Future]) -> Future:
        """Combine results on the workers, in order, by a tree whose shape is fixed."""
        while len(tasks) > 8:
            tasks = [self.submit(combine, list(tasks[i : i + 8])) for i in range(0, len(tasks), 8)]
        return self.submit(combine, list(tasks))

    @abstractmethod
    def close(self) -> None:
        """Drop waiting tasks, and stop whatever this runner started."""

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class ThreadRunner(Runner):
    """Threads of this process, for input too small to repay starting a cluster."""

    def __init__(self, n_threads: int, progress: Progress = no_progress) -> None:
        self.n_threads = self.worker_threads = n_threads
        self.memory_bytes = psutil.virtual_memory().total
        self.task_memory_bytes = self.memory_bytes // n_threads
        self.progress = progress
        self._pool = futures.ThreadPoolExecutor(n_threads, "knc")
        _ONE_BLAS_THREAD.hold(self)

    def submit(self, function: Callable[..., Any], *args: Any) -> Future:
        # Tasks start in order, so those that one waits for are already running: no deadlock.
        return self._pool.submit(lambda: function(*map(_resolve, args)))

    def as_completed(self, tasks: Sequence[Future]) -> Iterable[Future]:
        return futures.as_completed(tasks)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        _ONE_BLAS_THREAD.release(self)


class _BlasLimit:
    """Holds BLAS to one thread, as on a Dask worker, for as long as any runner is open.

    Its sums depend on its thread count, and the tasks already use every core.
    """

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), set[Runner]()
        self._libraries: Any = None

    def hold(self, runner: Runner) -> None:
        with self._lock:
            if not self._holders:
                self._libraries = self._libraries or ThreadpoolController()  # slow to find
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._holders.add(runner)

    def release(self, runner: Runner) -> None:
        with self._lock:
            if self._holders == {runner}:
                self._limit.restore_original_limits()
            self._holders.discard(runner)


_ONE_BLAS_THREAD = _BlasLimit()


def _resolve(value: Any) -> Any:
    if isinstance(value, futures.Future):
        return value.result()
    if isinstance(value, list):
        return [_resolve(item) for item in value]
    return value.compute(scheduler="sync") if hasattr(value, "__dask_graph__") else value


def _identity(value: Any) -> Any:
    return value
