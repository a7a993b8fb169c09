import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays

from maxparity.errors import InputError
from maxparity.store.dumps.tensors import Dump, DumpWriter


@settings(derandomize=True, max_examples=40, deadline=None)
@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_every_bit_survives_the_round_trip(rows):
    with tempfile.TemporaryDirectory() as folder:
        with DumpWriter(Path(folder)) as writer:
            writer.add("p", "before", np.ones_like(rows))
            writer.add("p", "tap", np.asfortranarray(rows))
        assert Dump(folder).read("p", "tap").tobytes() == rows.tobytes()


def test_a_long_wide_tensor_reads_back_whole(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1500, 3000)).astype(np.float32)
    with DumpWriter(tmp_path) as writer:
        writer.add("p", "logits", rows)
    np.testing.assert_array_equal(Dump(tmp_path).read("p", "logits"), rows)


def test_integers_stay_integers(tmp_path):
    with DumpWriter(tmp_path) as writer:
        writer.add("p", "ids", np.array([[2**40 + 1]]))
    assert Dump(tmp_path).read("p", "ids").tolist() == [[2**40 + 1]]


def test_equal_tensors_are_stored_once(tmp_path):
    with DumpWriter(tmp_path) as writer:
        for tap in ("a:out", "b:in"):
            writer.add("p", tap, np.ones((3, 4)))
    assert pq.read_metadata(tmp_path / "float32-4.parquet").num_rows == 3
    assert Dump(tmp_path).taps() == ["a:out", "b:in"]


def test_an_unknown_tap_gets_a_suggestion(tmp_path):
    with DumpWriter(tmp_path) as writer:
        writer.add("p", "norm:out", np.ones((1, 1)))
    with pytest.raises(InputError, match="Did you mean 'norm:out'"):
        Dump(tmp_path).read("p", "norm")


def test_threads_read_one_file_at_once(tmp_path):
    with DumpWriter(tmp_path) as writer:
        for n in range(64):
            writer.add("p", str(n), np.full((4, 256), n, np.float32))
    dump, wanted = Dump(tmp_path), list(range(64)) * 100
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: dump.read("p", str(n)).mean(), wanted)) == wanted
