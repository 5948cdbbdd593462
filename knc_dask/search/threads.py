"""Sharing one search among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Part = TypeVar("Part")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits the parent's, but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), "knc-search")


def for_each(function: Callable[[Part], None], parts: Sequence[Part], n_threads: int) -> None:
    """Call `function` on every part, in this thread and up to `n_threads - 1` others."""
    left = iter(parts)

    def work() -> None:
        try:
            for part in left:
                function(part)
        finally:
            for _ in left:  # after an error or an interrupt, leave the others nothing to start
                pass

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(n_threads, len(parts)) - 1)]
    try:
        work()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
