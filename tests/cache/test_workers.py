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

UNGUARDED = """
import os, time
from firstrun.cache.workers import mapped
for worker in mapped(os.getpid, [()], 1, processes=True):
    print(worker, flush=True)
    time.sleep(60)
"""


def test_processes_give_each_file_its_own_pixels_and_fault(
    tmp_path, empty_cache, monkeypatch, capsys
):
    for module in (memo, sources):
        monkeypatch.setattr(module, "LARGE_JOB", 1)
    paths = [tmp_path / f"{n}.bmp" for n in range(200)]
    for n, path in enumerate(paths):
        Image.new("L", (9, 9), n + 1).save(path)
    written(tmp_path, "7.bmp", "no photo")
    checked = sources.hash_and_check(paths, PhotoDecoder, 2)
    paths[150].unlink()
    pixels = sources.decoded(checked, PhotoDecoder(8), Settings(skip_bad=True, workers=2)).all()
    assert np.ptp(pixels, (1, 2, 3)).max() == 0
    assert pixels[:, 0, 0, 0].tolist() == [0 if n in (7, 150) else n + 1 for n in range(200)]
    assert [fault.path for fault in checked.faults] == [
        paths[7]
    ] and "150.bmp" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_script_needs_no_guard_and_a_kill_leaves_no_worker(tmp_path):
    with subprocess.Popen(
        [sys.executable, written(tmp_path, "a.py", UNGUARDED)], stdout=subprocess.PIPE
    ) as script:
        program = Path(f"/proc/{int(script.stdout.readline())}/exe")
        assert program.exists()
        script.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 10
    while program.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not program.exists()


def test_workers_run_no_script_from_the_current_folder_and_a_pool_uses_threads(tmp_path):
    written(tmp_path, "select.py", "open('ran', 'w').close()")
    script = """import multiprocessing, os
from firstrun.cache.workers import mapped
def own_work(): return [*mapped(os.getpid, [()], 1, True)] == [os.getpid()]
if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(own_work(), pool.apply(own_work))"""
    printed = finished([sys.executable, written(tmp_path, "bin/a.py", script)], cwd=tmp_path).stdout
    assert printed.split() == ["False", "True"] and not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_with_a_full_dev_shm_threads_do_the_work(monkeypatch):
    usage = workers.shutil.disk_usage("/dev/shm")._replace(free=0)
    monkeypatch.setattr(workers.shutil, "disk_usage", lambda _: usage)
    assert [*workers.mapped(os.getpid, [()], 1, True)] == [os.getpid()]


def test_a_killed_worker_names_memory_and_the_setting():
    with pytest.raises(firstrun.InputError, match=r"memory ran out; lower workers"):
        list(workers.mapped(signal.raise_signal, [(signal.SIGKILL,)], 1, True))


def test_a_photo_that_changes_during_a_run_is_not_cached(tmp_path, empty_cache):
    def paint(level):
        Image.new("L", (9, 9), level).save(tmp_path / "a.bmp")

    paint(10)
    checked = sources.hash_and_check([tmp_path / "a.bmp"], PhotoDecoder)
    paint(200)
    with pytest.raises(firstrun.InputError, match="changed while"):
        sources.decoded(checked, PhotoDecoder(8), Settings())
    paint(10)
    assert sources.decoded(checked, PhotoDecoder(8), Settings()).all().max() == 10
