"""The processes that check and decode a large job."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import finished, written
from PIL import Image

import firstrun
from firstrun.cache import memo, sources, workers
from firstrun.config import Settings
from firstrun.media.photos import PhotoDecoder

# It has no `__main__` guard. It prints its worker's process id, and waits.
UNGUARDED_SCRIPT = """
import os
import time

from firstrun.cache.workers import mapped

for worker_id in mapped(os.getpid, tasks=[()], count=1, processes=True):
    print(worker_id, flush=True)
    time.sleep(60)
"""

# It prints whether threads do the work: first in the main process, and then in a Pool's worker.
POOL_SCRIPT = """
import multiprocessing
import os

from firstrun.cache.workers import mapped

def uses_threads():
    worker_ids = list(mapped(os.getpid, tasks=[()], count=1, processes=True))
    return worker_ids == [os.getpid()]

if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(uses_threads(), pool.apply(uses_threads))
"""


def write_grey_photo(path, level):
    Image.new("L", (9, 9), level).save(path)


def test_processes_give_each_file_its_own_pixels_and_fault(
    tmp_path, empty_cache, monkeypatch, capsys
):
    monkeypatch.setattr(memo, "LARGE_JOB", 1)
    monkeypatch.setattr(sources, "LARGE_JOB", 1)
    paths = [tmp_path / f"{number}.bmp" for number in range(200)]
    levels = list(range(1, 201))
    for path, level in zip(paths, levels, strict=True):
        write_grey_photo(path, level)

    # One file is bad when it is checked, and another only when it is decoded.
    written(tmp_path, "7.bmp", "no photo")
    checked = sources.hash_and_check(paths, PhotoDecoder, workers=2)
    paths[150].unlink()
    settings = Settings(skip_bad=True, workers=2)
    pixels = sources.decoded(checked, PhotoDecoder(8), settings).all()

    levels[7] = 0
    levels[150] = 0
    assert np.ptp(pixels, axis=(1, 2, 3)).max() == 0  # Each photo is still of one grey.
    assert pixels[:, 0, 0, 0].tolist() == levels
    assert [fault.path for fault in checked.faults] == [paths[7]]
    assert "150.bmp" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_script_needs_no_guard_and_a_kill_leaves_no_worker(tmp_path):
    script = written(tmp_path, "a.py", UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as process:
        worker_id = int(process.stdout.readline())
        worker_program = Path(f"/proc/{worker_id}/exe")  # It exists while the worker runs.
        assert worker_program.exists()
        process.send_signal(signal.SIGKILL)

    deadline = time.monotonic() + 10
    while worker_program.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not worker_program.exists()


def test_workers_run_no_script_from_the_current_folder_and_a_pool_uses_threads(tmp_path):
    # It has the name of a standard module that each worker imports.
    written(tmp_path, "select.py", "open('ran', 'w').close()")
    script = written(tmp_path, "bin/a.py", POOL_SCRIPT)

    printed = finished([sys.executable, script], cwd=tmp_path).stdout
    assert printed.split() == ["False", "True"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_with_a_full_dev_shm_threads_do_the_work(monkeypatch):
    full = workers.shutil.disk_usage("/dev/shm")._replace(free=0)
    monkeypatch.setattr(workers.shutil, "disk_usage", lambda _: full)

    worker_ids = list(workers.mapped(os.getpid, tasks=[()], count=1, processes=True))
    assert worker_ids == [os.getpid()]


def test_a_killed_worker_names_memory_and_the_setting():
    tasks = [(signal.SIGKILL,)]
    with pytest.raises(firstrun.InputError, match=r"memory ran out; lower workers"):
        list(workers.mapped(signal.raise_signal, tasks, count=1, processes=True))


def test_a_photo_that_changes_during_a_run_is_not_cached(tmp_path, empty_cache):
    path = tmp_path / "a.bmp"
    write_grey_photo(path, 10)
    checked = sources.hash_and_check([path], PhotoDecoder)

    write_grey_photo(path, 200)
    with pytest.raises(firstrun.InputError, match="changed while"):
        sources.decoded(checked, PhotoDecoder(8), Settings())

    write_grey_photo(path, 10)
    pixels = sources.decoded(checked, PhotoDecoder(8), Settings()).all()
    assert pixels.max() == 10
