import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import written
from PIL import Image

from firstrun.cache.arrays import ArrayCache
from firstrun.cache.sources import decoded, hash_and_check
from firstrun.config import Settings
from firstrun.errors import InputError
from firstrun.io.files import replacing
from firstrun.media.photos import PhotoDecoder

pytestmark = pytest.mark.usefixtures("empty_cache")
KEYS = [str(n) for n in range(40)]


def squares(computed):
    cache = ArrayCache("squares", {})

    def work(claims):
        for claim in claims:
            computed.extend(claim.keys)
            cache.commit(claim, np.array(claim.keys, int)[:, None] ** 2)

    cache.fill(KEYS, work, chunk=4)
    return cache.read(KEYS, np.empty((40, 1), int)).ravel().tolist()


def test_commands_that_share_a_cache_compute_each_key_once():
    computed = []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(squares, [computed] * 4)) == [[n * n for n in range(40)]] * 4
    assert sorted(computed) == sorted(KEYS)


@pytest.mark.parametrize("damage", [lambda data: data[:-8], lambda data: data[:-1] + b"\x7f"])
def test_only_a_damaged_shard_is_rebuilt(empty_cache, damage):
    expected, computed = squares([]), []
    shard = next(empty_cache.glob("shelves/*/*.shard"))
    shard.write_bytes(damage(shard.read_bytes()))
    assert squares(computed) == expected and len(computed) == 4


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path):
    path = tmp_path / "a.bmp"
    for grey in (10, 200):
        Image.new("RGB", (16, 16), (grey,) * 3).save(path)
        os.utime(path, (1, 1))
        assert (
            decoded(hash_and_check([path], PhotoDecoder), PhotoDecoder(16), Settings()).all().mean()
            == grey
        )


def test_clearing_leaves_other_files_alone(empty_cache, cli):
    squares([])
    mine = written(empty_cache, "shelves/mine/notes.txt", "keep")
    assert "squares-" in cli("cache")[1]
    assert cli("cache", "clear")[0] == 0
    assert "squares-" not in cli("cache")[1] and mine.exists()


def test_a_full_disk_keeps_the_old_file(tmp_path):
    path = written(tmp_path, "out/run.txt", "old")
    with (
        pytest.raises(InputError, match=r"run\.txt: cannot be written \(No space.*free some space"),
        replacing(path) as file,
    ):
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(p.name, p.read_text()) for p in path.parent.iterdir()] == [("run.txt", "old")]
