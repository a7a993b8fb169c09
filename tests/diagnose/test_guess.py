"""`maxparity try`, and the Python API."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from maxparity import cli
from maxparity.api import open_run
from maxparity.errors import InputError
from support.pipeline import MostlyHere

pytestmark = pytest.mark.slow

THETA = "net.rotary_emb.inv_freq.copy_(500.0 ** -(torch.arange(8) / 8))"
# It runs in the reference's worker, at every pass.
SPY = """
import sys

def patch(model):
    def tell(*_):
        print(f"torch: {'torch' in sys.modules}, max: {'max' in sys.modules}")

    model.get_input_embeddings().register_forward_hook(tell)
"""


@pytest.fixture
def try_guess(verdict_of, tmp_path, monkeypatch, capsys):
    verdict_of(THETA)
    here = SimpleNamespace(run=MostlyHere().run, close=lambda: None)
    monkeypatch.setattr("maxparity.cli.try_guess.ProcessPool", lambda **_: here)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["maxparity", "try", "--out", f"{tmp_path}/out", *words])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["rope_theta=500"], 0, "explains: layers.0-2.self_attn"),
        (["rope_theta=600"], 1, "still fails: layers.0-2.self_attn"),
        (["rope_theta=500", "hidden_act=relu"], 1, "breaks: layers.0-2.mlp"),
        (["rope_thetta=500"], 2, "Did you mean 'rope_theta'?"),
        (["rope_theta=big"], 2, "is a number"),
        (["intermediate_size=8"], 2, "change the model's weights"),
        ([], 2, "Give a guess"),
    ],
)
def test_a_config_value(try_guess, words, status, text):
    code, output = try_guess(*words)
    assert code == status
    assert text in output


def test_a_patch(try_guess, tmp_path):
    assert try_guess("--patch", str(tmp_path / "fault.py"))[0] == 0
    (tmp_path / "bad.py").write_text("def patch(model): model.nothing")
    code, output = try_guess("--patch", str(tmp_path / "bad.py"))
    assert code == 2
    assert "has no attribute 'nothing'" in output


def test_the_real_command_imports_no_max(verdict_of, tmp_path, monkeypatch):
    verdict_of(THETA)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    command = [sys.executable, "-c", "from maxparity.cli import main; main()", "try"]
    (tmp_path / "spy.py").write_text(SPY)
    command += ["rope_theta=500", "--patch", tmp_path / "spy.py", "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert "max" not in imported
    assert "torch: True, max: False" in done.stdout
    assert "max: True" not in done.stdout


def test_stored_tensors_open_as_numpy(verdict_of, tmp_path):
    verdict_of("net.layers[0].input_layernorm.weight *= 2")
    run = open_run(tmp_path / "out")
    tap = "layers.0.input_layernorm:out"
    candidate, reference = (run.tensor(side, tap, "code") for side in ("candidate", "reference"))
    assert candidate.shape == (len(run.probes[2].ids), 64)
    np.testing.assert_allclose(candidate, 2 * reference, rtol=1e-5)
    assert "layers.0.mlp.down_proj:in" in run.taps("candidate")
    assert run.verdict.verdict == "graph"
    with pytest.raises(InputError, match="no finished run"):
        open_run(tmp_path)
