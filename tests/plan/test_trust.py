"""A run's folder does not choose what `maxparity try` runs."""

import json
import sys

import pytest

from maxparity.errors import InputError
from maxparity.plan.trust import remember, vetted
from maxparity.records.plan import Plan
from support.command import in_process


@pytest.fixture
def edit_plan(verdict_of, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    verdict_of()

    def edit(change):
        finished = json.loads((path := tmp_path / "out/.work/finished.json").read_text())
        change(finished["plan"])
        path.write_text(json.dumps(finished))
        return Plan.model_validate(finished["plan"])

    return edit


def test_only_an_interpreter_that_this_user_has_run_is_used(edit_plan, tmp_path, monkeypatch):
    def change(plan):
        plan["reference"]["environment"]["python"] = "/elsewhere/bin/python"
        plan["settings"]["PYTHONSTARTUP"] = "theirs.py"

    plan, calls = edit_plan(change), []

    def start(recipe, _):
        calls.append((recipe.python, recipe.variables))
        raise InputError("It would have started.")

    monkeypatch.setattr("maxparity.pipeline.workers.pool._Process", start)
    with pytest.raises(InputError, match="would have started"):
        in_process("try", "rope_theta=5", "--out", tmp_path / "out")
    assert [(python, "PYTHONSTARTUP" in env) for python, env in calls] == [(sys.executable, False)]
    remember(plan)
    assert vetted(plan) == plan


def test_a_folder_cannot_grant_trust_in_remote_code(edit_plan, tmp_path):
    edit_plan(lambda plan: plan["reference"]["model"].update(trust_remote_code=True))
    with pytest.raises(InputError, match="not made by you"):
        in_process("try", "rope_theta=5", "--out", tmp_path / "out")
