"""The threads around the one that drives the device."""

import threading

import numpy as np
import pytest
import torch

import firstrun
from firstrun.cache.arrays import ArrayCache
from firstrun.engine import feed
from firstrun.media import tiles
from firstrun.models.common.branches import Branch

pytestmark = pytest.mark.usefixtures("empty_cache")
CPU = torch.device("cpu")


def test_no_more_writes_wait_than_there_are_writers():
    may_finish = threading.Event()
    finished = []
    with feed.write_behind(CPU) as submit:
        for _ in range(feed.WRITERS):
            submit(lambda: finished.append(may_finish.wait(20)))
        assert not finished
        threading.Timer(0.2, may_finish.set).start()
        submit(lambda: finished.append(True))
        assert finished  # That call had to wait for an earlier one.
    assert finished == [True] * (feed.WRITERS + 1)


def test_the_last_writes_error_is_raised():
    with pytest.raises(ZeroDivisionError), feed.write_behind(CPU) as submit:
        submit(lambda: 1 / 0)


def test_features_are_not_written_by_the_thread_that_computes(demo, monkeypatch):
    writers = []
    real_store = ArrayCache.store

    def watched_store(*arguments):
        writers.append(threading.current_thread())
        return real_store(*arguments)

    monkeypatch.setattr(ArrayCache, "store", watched_store)
    firstrun.features("plant2014", demo("plant2014").test, config="smoke")
    assert writers
    assert threading.current_thread() not in writers


# float16 ends at 65,504.
@pytest.mark.parametrize("value", [np.nan, -np.inf, 70_000])
def test_a_patch_token_that_float16_cannot_hold_is_refused(
    value, demo, tmp_path, empty_cache, monkeypatch
):
    with_patches = Branch.with_patches

    def with_one_bad_token(branch, images):
        features, patches = with_patches(branch, images)
        patches[-1, 3, 5] = value
        return features, patches

    monkeypatch.setattr(Branch, "with_patches", with_one_bad_token)
    with pytest.raises(firstrun.InputError, match="not finite"):
        firstrun.train(
            "robot2014", demo("robot2014").train, tmp_path / "model", "smoke", inputs="photo"
        )
    assert not list(empty_cache.glob("shelves/patches-*/*.shard"))


def test_a_plot_is_decoded_once_for_all_the_grids_that_it_lacks(
    demo, trained, tmp_path, monkeypatch
):
    plots = demo("plant2025").test
    model, _ = trained("plant2025")
    decoded_grids = []
    real_decode = tiles.TileDecoder.decode

    def watched_decode(self, path):
        decoded_grids.append(self.grids)
        return real_decode(self, path)

    def features(grids):
        return firstrun.features("plant2025", plots, model, grids=grids, precision=32)["photo"]

    monkeypatch.setattr(tiles.TileDecoder, "decode", watched_decode)
    monkeypatch.setenv("FIRSTRUN_CACHE", str(tmp_path / "one by one"))
    one_by_one = np.hstack([features(grid) for grid in "1234"])

    monkeypatch.setenv("FIRSTRUN_CACHE", str(tmp_path / "together"))
    features("2")
    decoded_grids.clear()
    firstrun.predict("plant2025", plots, tmp_path / "runs", model, grids="1,2,3,4", precision=32)
    assert decoded_grids == [(1, 3, 4)] * len(one_by_one)

    decoded_grids.clear()
    np.testing.assert_allclose(features("1,2,3,4"), one_by_one, atol=1e-5)
    assert not decoded_grids
