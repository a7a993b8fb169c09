"""`maxparity watch` on a real MAX port. Nothing here compiles."""

import queue
import shlex
import signal
import subprocess
import threading

import psutil
import pytest

from maxparity.api import open_run
from maxparity.pipeline.workflow.saves import Saves
from maxparity.pipeline.workflow.watch import WAITING
from support.command import COMMAND, maxparity
from support.ports import line_of, write_mlp_port
from support.processes import end_within
from support.stored import stored

RIGHT = "return self.down_proj(ops.silu(gate) * up)"
WRONG = RIGHT.replace("silu", "relu")
GUESS = """
import psutil, torch

def patch(model):
    print("started by", psutil.Process().parents()[1].pid)
    model.model.layers[1].mlp.act_fn = torch.nn.ReLU()
"""


class Watching:
    def __init__(self, *words):
        self.process = subprocess.Popen(
            [*COMMAND, "watch", *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def until(self, words=WAITING):
        text = ""
        while words not in text:
            line = self._lines.get(timeout=900)
            assert line is not None, text
            text += line
        return text


@pytest.mark.slow
def test_a_watch_outlives_its_port_and_ends_where_a_cold_run_does(tiny, tmp_path):
    port, pulse = write_mlp_port(tmp_path / "my_port", "return missing"), tmp_path / "pulse"
    words = [f"model={tiny}", f"custom_architectures={port}", "devices=cpu"]
    out, store = tmp_path / "out", tmp_path / "store"
    watch = Watching(*words, f"out={out}", f"store={store}")
    try:
        assert "NameError" in watch.until()
        write_mlp_port(port, RIGHT, "import ctypes; ctypes.string_at(0)")
        assert "Segmentation fault" in watch.until()
        write_mlp_port(port, RIGHT, f"open({str(pulse)!r}, 'w').close()\nwhile True: pass")
        while not pulse.exists():
            assert not threading.Event().wait(0.2)
        write_mlp_port(port, RIGHT)
        text = watch.until()
        assert "The graph is right" in text
        certify = shlex.split(text.partition("run this:\n")[2].splitlines()[0])
        assert certify[:2] == ["maxparity", "run"]
        assert not any(word.startswith("compile=") for word in certify)

        write_mlp_port(port, WRONG)
        watch.until("[compare] started")
        assert open_run(out).verdict.verdict == "inconclusive"  # until the next replaces it
        text = watch.until()
        assert "new: activation at layers.1.mlp" in text
        assert f"my_port/__init__.py, line {line_of(port, WRONG)}" in text
        (tmp_path / "guess.py").write_text(GUESS)
        status, told = maxparity("try", "--patch", "guess.py", "--out", out, cwd=tmp_path)
        assert (status, f"started by {watch.process.pid}" in told) == (0, True), told
        status, told = maxparity("try", "rms_norm_eps=1e-6", "--out", out)
        assert (status, told.startswith("still fails: layers.1.mlp")) == (1, True), told
        status, told = maxparity("try", "rms_norm_epsilon=1", "--out", out)
        assert (status, "Did you mean 'rms_norm_eps'" in told) == (2, True), told
        status, refusal = maxparity("watch", *words, f"out={out}", f"store={store}")
        assert (status, "Another run is using" in refusal) == (2, True)
        workers = psutil.Process(watch.process.pid).children(recursive=True)
    finally:
        watch.process.terminate()
    assert watch.process.wait(timeout=60) == 0
    assert end_within(5, *workers)

    cold = tmp_path / "cold"
    maxparity("run", *words, "compile=never", f"out={cold}", f"store={cold}/store", cwd=tmp_path)
    cold_verdict, watched = (open_run(folder).verdict.model_dump() for folder in (cold, out))
    assert cold_verdict | {"reproduce": ""} == watched | {"reproduce": ""}  # from other folders
    assert stored(cold) == stored(out)


def test_a_watch_that_is_stopped_after_an_edit_leaves_no_verdict(settings, tmp_path):
    (patch := tmp_path / "mine.py").write_text("def patch(model): pass")
    watch = Watching(*(f"{k}={v}" for k, v in settings.items()), f"candidate_patch={patch}")
    try:
        assert "verdict: parity" in watch.until()
        assert (tmp_path / "out/verdict.json").exists()
        patch.write_text("import time\ndef patch(model): time.sleep(600)")
        watch.until("[preflight] ")
        helpers = psutil.Process(watch.process.pid).children(recursive=True)
    finally:
        watch.process.send_signal(signal.SIGKILL)
    watch.process.wait(timeout=60)
    assert end_within(10, *helpers)
    assert not (tmp_path / "out/verdict.json").exists()


def test_only_a_save_of_what_is_followed_is_seen(tmp_path):
    (port := tmp_path / "port").mkdir()
    for name in ("out", "__pycache__"):
        (port / name).mkdir()
    saves = Saves([port / "out", tmp_path])
    saves.follow([port, tmp_path / "maxparity.yaml"])
    for name in ("notes.txt", "port/out/log", "port/__pycache__/a.pyc", "port/.a.py.swp"):
        (tmp_path / name).write_text("")
    assert not saves.seen.wait(0.5)
    for name in ("maxparity.yaml", "port/layers.py"):
        (tmp_path / "notes.txt").replace(tmp_path / name)  # as editors save
        assert saves.seen.wait(10)
        saves.wait()
        (tmp_path / "notes.txt").write_text("")
    saves.close()
