"""The reference replays a traced dump while it is made, and no entry shows that it did."""

import re
import shutil

import numpy as np
import pytest

from maxparity.pipeline.direct import run_stages
from maxparity.report.write import write_reports
from maxparity.store.dumps.preview import OVER, Preview, PreviewWriter, previews
from maxparity.store.dumps.tensors import Dump
from support.checkout import ROOT
from support.models import save_model
from support.ports import write_mlp_port
from support.stored import stored


def test_a_probe_can_be_read_before_its_dump_is_finished(tmp_path):
    (preview := tmp_path / "preview").mkdir()
    rows, ids = np.arange(12.0).reshape(3, 4).T, np.array([[7], [8]], np.int32)
    shown = previews(preview)
    with PreviewWriter(tmp_path / "dump", preview) as writer:
        writer.add("first", "a:out", rows, start=2)
        writer.add("first", "ids:in", ids)
        writer.show()
        writer.add("second", "a:out", rows)
        first = next(shown)
        writer.show()
        (preview / OVER).touch()
        (second,) = shown
    whole = Dump(tmp_path / "dump")
    assert (first.probes, second.probes) == (["first"], ["second"])
    for part, place in [(first, ("first", "ids:in")), (second, ("second", "a:out"))]:
        assert part.slot(*place).sha256 == whole.slot(*place).sha256
        np.testing.assert_array_equal(part.read(*place), whole.read(*place), strict=True)


def with_a_wrong_mlp(tiny, folder):
    return tiny, write_mlp_port(folder / "my_port", "return self.down_proj(ops.relu(gate) * up)")


def with_its_own_names(_, folder):
    port = shutil.copytree(ROOT / "examples/gpt2", folder / "my_gpt2")
    layers = port / "layers.py"
    layers.write_text(
        layers.read_text().replace("v_cache_ragged(cache, v", "v_cache_ragged(cache, k")
    )
    return save_model(folder / "gpt2", "gpt2"), port


@pytest.mark.slow
@pytest.mark.parametrize("write", [with_a_wrong_mlp, with_its_own_names])
def test_the_entries_are_the_same_with_it_without_it_and_when_it_fails(
    write, tiny, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO")
    model, port = write(tiny, tmp_path)

    def run(name, **changes):
        places = {"out": tmp_path / name, "store": tmp_path / name / "store"}
        settings = {"model": model, "custom_architectures": port, "devices": "cpu"} | places
        caplog.clear()
        write_reports(run_stages({key: str(value) for key, value in settings.items()} | changes))
        *_, by_compare, _by_bisect = re.findall(r"Reused (\d+)", caplog.text)
        return stored(tmp_path / name), int(by_compare)

    ahead, reused = run("ahead")
    assert reused > 0
    assert run("fresh", fresh=True) == (ahead, 0)
    monkeypatch.setattr(Preview, "read", lambda *_: 1 / 0)
    assert run("failed") == (ahead, 0)
