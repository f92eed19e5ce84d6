"""The processes that check and decode a large job."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import written
from PIL import Image

from firstrun.cache import memo, sources
from firstrun.config import Settings
from firstrun.media.photos import PhotoDecoder

UNGUARDED = """
import os, time
from firstrun.cache.workers import mapped
for worker in mapped(os.getpid, [()], 1, processes=True):
    print(worker, flush=True)
    time.sleep(60)
"""


def test_processes_give_each_file_its_own_pixels_and_fault(tmp_path, empty_cache, monkeypatch, capsys):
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
    assert [fault.path for fault in checked.faults] == [paths[7]] and "150.bmp" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_script_needs_no_guard_and_a_kill_leaves_no_worker(tmp_path):
    with subprocess.Popen([sys.executable, written(tmp_path, "a.py", UNGUARDED)], stdout=subprocess.PIPE) as script:
        program = Path(f"/proc/{int(script.stdout.readline())}/exe")
        assert program.exists()
        script.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 10
    while program.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not program.exists()
