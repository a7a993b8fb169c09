"""Each command that a page prints is pasted into a shell as it stands."""

import html
import json
import re
from importlib.metadata import version

import pytest

from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.report.command import as_it_ran, reproduce_command
from support.pipeline import run_plan, write_reports
from support.shell import paste

pytestmark = pytest.mark.slow

# NumPy hides the operation from the search for it, so the finding stays unexplained.
OPAQUE = "net.layers[1].mlp.register_forward_hook(lambda *a: torch.tensor(a[2].numpy().clip(0)))"


def commands_of(out):
    found = re.findall(r'<pre class="command">(.*?)</pre>', (out / "report.html").read_text())
    commands, markdown = list(map(html.unescape, found)), (out / "report.md").read_text()
    assert re.findall(r"(?m)^.*maxparity \w+ --.*$", markdown) == commands
    return commands


def test_the_commands_test_a_guess_check_an_edit_and_repeat_the_run(
    verdict_of, tiny, shared_store, tmp_path
):
    assert verdict_of(OPAQUE).findings[0].status == "unexplained"
    guess, again, reproduce = commands_of(out := tmp_path / "out")
    assert not any(str(tmp_path.parent) in command for command in (guess, again, reproduce))
    (work := tmp_path / "elsewhere").mkdir()
    (work / "maxparity.yaml").write_text("encoding: q4_k\ncases: absent.csv")
    paths = {"MODEL": tiny, "CONTROL": tiny, "OUT": out, "STORE": shared_store}

    for command in (again, reproduce):
        status, output = paste(command, work, **paths)
        assert (status != 0, "PORT: set it" in output) == (True, True)
    assert "set MODEL to the model&#39;s folder" in (out / "report.html").read_text()
    paths["PORT"] = tmp_path / "fault.py"

    status, output = paste(guess, work, **paths)
    assert (status, "still fails: layers.1.mlp" in output) == (1, True), output
    started = (work / "guess.py").read_text()
    (work / "guess.py").write_text(started.replace("**kwargs)  #", "**kwargs).relu()  #"))
    assert paste(guess, work, **paths)[0] == 0

    status, output = paste(reproduce.replace(version("maxparity"), "0.0"), work, **paths)
    assert (status, "the command needs 0.0" in output) == (2, True)
    status, output = paste(f"{reproduce} store={shared_store}", work, **paths)
    assert "verdict: graph. The candidate differs from the reference at layers.1.mlp" in output

    paths["PORT"].write_text("def patch(model): pass")
    assert "fixed: unknown at layers.1.mlp" in paste(again, work, **paths)[1]
    assert json.loads((out / "verdict.json").read_text())["verdict"] == "parity"


def test_the_command_of_check_graph_compiles_nothing(tiny, tmp_path):
    config = parse_config({"model": str(tiny), "devices": "cpu", "out": str(tmp_path)})
    assert "compile=never" in reproduce_command(as_it_ran(resolve(config, ["check_graph"])))


@pytest.mark.long
def test_a_right_graph_is_repeated_without_a_compile_and_certified_with_one(
    tiny, shared_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").symlink_to(tiny)
    config = parse_config({"model": "model", "devices": "cpu", "store": str(shared_store)})
    verdict, _ = write_reports(run_plan(resolve(config, ["check_graph"])))
    certify, reproduce = commands_of(tmp_path / "results")
    status, output = paste(f"{reproduce} store={shared_store}", tmp_path)
    assert (status, output.splitlines()[-1]) == (0, f"verdict: inconclusive. {verdict.summary}")
    assert "compile=" not in certify
    assert paste(f"{certify} -- -n", tmp_path, STORE=shared_store)[0] == 0
