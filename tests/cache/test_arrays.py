"""The cache computes each key once, and notices damage and edits."""

import errno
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
KEYS = [str(number) for number in range(40)]
SQUARES = [number**2 for number in range(40)]
KEYS_PER_SHARD = 4


def cached_squares(computed):
    """Return the keys' squares, and add each key that had to be computed to `computed`."""
    cache = ArrayCache("squares", {})

    def work(claims):
        for claim in claims:
            computed.extend(claim.keys)
            numbers = np.array(claim.keys, int)[:, None]
            cache.commit(claim, numbers**2)

    cache.fill(KEYS, work, chunk=KEYS_PER_SHARD)
    squares = cache.read(KEYS, out=np.empty((len(KEYS), 1), int))
    return squares.ravel().tolist()


def cut_end(content):
    return content[:-8]


def change_last_byte(content):
    return content[:-1] + b"\x7f"


def test_commands_that_share_a_cache_compute_each_key_once():
    computed = []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(cached_squares, [computed] * 4))
    assert results == [SQUARES] * 4
    assert sorted(computed) == sorted(KEYS)


@pytest.mark.parametrize("damage", [cut_end, change_last_byte])
def test_only_a_damaged_shard_is_rebuilt(empty_cache, damage):
    expected = cached_squares([])
    shard = next(empty_cache.glob("shelves/*/*.shard"))
    shard.write_bytes(damage(shard.read_bytes()))

    computed = []
    assert cached_squares(computed) == expected
    assert len(computed) == KEYS_PER_SHARD


def test_an_edit_that_keeps_size_and_time_is_noticed(tmp_path):
    path = tmp_path / "a.bmp"
    for grey in (10, 200):
        Image.new("RGB", (16, 16), (grey, grey, grey)).save(path)
        os.utime(path, (1, 1))

        sources = hash_and_check([path], PhotoDecoder)
        pixels = decoded(sources, PhotoDecoder(16), Settings()).all()
        assert pixels.mean() == grey


def test_clearing_leaves_other_files_alone(empty_cache, cli):
    cached_squares([])
    users_file = written(empty_cache, "shelves/mine/notes.txt", "keep")
    listing = cli("cache")[1]
    assert "squares-" in listing

    status = cli("cache", "clear")[0]
    assert status == 0
    listing = cli("cache")[1]
    assert "squares-" not in listing
    assert users_file.exists()


def test_a_full_disk_keeps_the_old_file(tmp_path):
    path = written(tmp_path, "out/run.txt", "old")
    message = r"run\.txt: cannot be written \(No space.*free some space"
    with pytest.raises(InputError, match=message), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"
