"""Edited code is confined, and a search goes on after a crash."""

import importlib
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from maxparity.diagnose.edits.search import search
from maxparity.diagnose.edits.trials import TooLong, Trials, confined
from maxparity.records.diagnosis import Clues
from maxparity.records.evidence.edits import TextEdit


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.write_text("lost"),
        lambda file: file.unlink(),
        lambda file: shutil.rmtree(file.parent),
        lambda file: os.replace(file, file.parent / "trial/moved"),
        lambda file: subprocess.run(["true"], check=True),
    ],
)
def test_edited_code_changes_no_file_but_its_own(tmp_path, harm):
    (file := tmp_path / "weights").write_text("kept")
    (own := tmp_path / "trial").mkdir()
    with confined(own, 5):
        (own / "note").write_text("allowed")
        with pytest.raises(PermissionError):
            harm(file)
    assert file.read_text() == "kept"
    harm(file)


def test_a_loop_that_never_ends_is_ended(tmp_path):
    def spin():
        while True:
            try:  # noqa: SIM105
                sum(range(100))
            except Exception:
                pass

    with pytest.raises(TooLong), confined(tmp_path, 0.05):
        spin()


def test_the_edit_that_crashed_a_process_is_not_tried_again(tmp_path):
    def crash(_):
        raise KeyboardInterrupt

    editor = SimpleNamespace(edited=lambda _: nullcontext())
    good, bad = (TextEdit(path=tmp_path, start=0, end=0, text=t, function=None) for t in "ab")
    first = Trials(nullcontext, editor, tmp_path)
    assert first.error(good, lambda _: 0.5) == 0.5
    with pytest.raises(KeyboardInterrupt):
        first.error(bad, crash)
    second = Trials(nullcontext, editor, tmp_path)
    assert math.isnan(second.error(bad, crash))
    assert second.error(good, crash) == 0.5


def test_an_import_is_not_interrupted(tmp_path, monkeypatch):
    """Native code that imports cannot take an exception."""
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.2)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_and_wait():
        importlib.import_module("slow_module")
        time.sleep(5)

    with pytest.raises(TooLong), confined(tmp_path, 0.05):
        import_and_wait()
    assert "slow_module" in sys.modules


@pytest.mark.parametrize(("sound_requests", "needs_earlier"), [(0, False), (1, True)])
def test_a_fault_that_needs_an_earlier_request_is_known(tmp_path, sound_requests, needs_earlier):
    def error(model):
        model.requests += 1
        return 9.0 if model.requests > sound_requests else 0.0

    def load():
        return nullcontext(SimpleNamespace(requests=0))

    found = search(load, error, error, Clues(), None, tmp_path, 1)
    assert (found.needs_earlier_requests, found.mends) == (needs_earlier, [])
