"""Runs tasks on a Dask cluster, whose workers each use a local pool."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, TypeVar, cast

from tosaport.errors import ModelError
from tosaport.zoo.acquire import sha256_of
from tosaport.zoo.pool import LocalPool, lost
from tosaport.zoo.task import Outcome, Task

CONNECT_TIMEOUT_SECONDS = 20
WORKER_WAIT_SECONDS = 120

_Result = TypeVar("_Result")
_worker_pool = LocalPool()


def run_in_place(task: Task) -> Outcome | None:
    """None if this worker does not see the same files at the same paths."""
    try:
        sees_them = all(sha256_of(path) == digest for path, digest in task.hashes.items())
    except ModelError:  # one is absent, or is not this user's to read
        return None
    return _worker_pool.run(task) if sees_them else None


def run_with_files(task: Task, contents: Mapping[Path, bytes]) -> Outcome:
    root = Path(os.path.commonpath([path.parent for path in task.paths.values()]))
    with tempfile.TemporaryDirectory(prefix="tosaport-zoo-") as scratch:
        for path, content in contents.items():
            copy = Path(scratch, path.relative_to(root))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return _worker_pool.run(task.moved(root, Path(scratch)))


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise ModelError("--scheduler needs Dask: install tosaport[dask]") from None
        self._distributed: Any = distributed
        try:
            self._client = self._distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        if not self._has_workers():
            self.close()
            raise ModelError(f"the Dask scheduler at {address} has no workers; start one with `dask worker`")

    @property
    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def _has_workers(self) -> bool:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            return False
        return True

    def run(self, task: Task) -> Outcome:
        try:
            if outcome := self._result(run_in_place, task):
                return outcome
            return self._result(run_with_files, task, {path: path.read_bytes() for path in task.hashes})
        except (Exception, CancelledError) as error:  # Dask passes on whatever went wrong on the way
            return lost(task, f"{type(error).__name__}: {error}")

    def _result(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Dask itself moves a dead worker's task to another, but would wait for ever if none is left."""
        future = self._client.submit(work, *arguments, pure=False)
        while True:
            try:
                return cast("_Result", future.result(timeout=5))
            except TimeoutError:
                if future.done() or not self._has_workers():
                    raise TimeoutError("the cluster has no worker left") from None

    def close(self) -> None:
        self._client.close()
