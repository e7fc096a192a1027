import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.zoos import model_processes, wait_until
from tosaport.zoo import cluster
from tosaport.zoo.manifest import read_zoo
from tosaport.zoo.task import make_task

LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask(tmp_path):
    """The address of a real scheduler, and its two workers."""
    with ExitStack() as cleanup:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_ONLY]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            return process

        card = tmp_path / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", str(card))
        address = json.loads(
            wait_until(lambda: card.exists() and card.read_text().endswith("}") and card.read_text())
        )
        yield (
            address["address"],
            [start("worker", address["address"], "--nthreads", "1", "--no-nanny") for _ in "ab"],
        )


def verdicts(zoo):
    return {
        name: {
            stage: (result["status"], result["max_error"], result["ops"])
            for stage, result in model["stages"].items()
        }
        for name, model in zoo.models().items()
    }


def test_killing_a_worker_changes_no_result(zoo, dask):
    address, workers = dask
    manifest = zoo.manifest("endless\ntimeout = 3", "good", "refused", "fine")
    zoo.run(manifest, "--no-cache", status=1)
    local = verdicts(zoo)
    run = zoo.start(manifest, "--no-cache", "--scheduler", address)
    wait_until(lambda: [worker for worker in workers if model_processes(worker.pid)])[0].kill()
    run.communicate()
    assert run.returncode == 1
    assert verdicts(zoo) == local
    assert all(model["ran"] for model in zoo.models().values())


def test_a_worker_without_the_files_is_sent_them(zoo):
    task = make_task(read_zoo(zoo.manifest("good"))[0], zoo.folder, (), wants_pages=False)
    contents = {path: path.read_bytes() for path in task.hashes}
    zoo.add("good", "refused")
    assert cluster.run_in_place(task) is None
    assert cluster.run_with_files(task, contents).result.status == "ok"
