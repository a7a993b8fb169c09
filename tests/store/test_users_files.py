"""No command removes or replaces a file that maxparity did not write."""

import shutil
import zipfile

import numpy as np
import pytest

from maxparity.errors import InputError
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.pipeline.workflow.planning import Planner
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.store import outputs
from maxparity.sweep.records import Sweep
from support.checkout import ROOT
from support.command import in_process

DIGEST = "0123456789abcdef" * 2


def add_users_files(folder, tiny):
    for name in ("my-finetune", DIGEST):
        shutil.copytree(tiny, folder / "models" / name)
    for name in (f"mlruns/{DIGEST}/manifest.json", "models/notes.txt", "runs/losses.json"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_gc_refuses_a_folder_that_is_no_store(tiny, tmp_path):
    add_users_files(tmp_path, tiny)
    before = files(tmp_path)
    with pytest.raises(InputError, match="no store"):
        in_process("gc", "--store", tmp_path, "--all")
    assert files(tmp_path) == before


@pytest.mark.parametrize("options", [[], ["--all"]])
def test_gc_empties_a_released_store_and_leaves_the_rest(settings, tiny, tmp_path, options):
    add_users_files(store := tmp_path / "store", tiny)
    users = files(store)
    with zipfile.ZipFile(ROOT / "tests/formats/1/store.zip") as archive:
        archive.extractall(store)
    plan = resolve(parse_config(settings | {"store": str(store), "layers": 1}))
    assert plan.candidate.model.path.is_relative_to(store)
    saved = shutil.copytree(entry := next(store.glob("compare/*")), store / "kept" / entry.name)
    users |= files(saved)
    assert in_process("gc", "--store", store, *options)[0] == 0
    assert files(store) - files(store / "validate_comparator") == users | {store / ".lock"}


def test_a_sweep_replaces_only_its_own_file(settings, tmp_path):
    (path := tmp_path / "config_sweep.json").write_text('{"lr": [1, 2]}')
    with pytest.raises(InputError, match="is not maxparity's"):
        Planner(RunFolder(tmp_path), ["config_sweep"], False, None).plan(settings, {})
    assert path.read_text() == '{"lr": [1, 2]}'
    path.write_text(Sweep().model_dump_json(indent=2))
    assert outputs.is_ours(path)


def test_compare_replaces_only_its_own_reports(tmp_path):
    (dump := tmp_path / "dump").mkdir()
    np.save(dump / "layer_0.npy", np.ones((2, 4), np.float32))
    words = ["compare", dump, dump, "--out", tmp_path]
    assert [in_process(*words)[0] for _ in range(2)] == [0, 0]
    (tmp_path / "report.md").write_text("My thesis")
    with pytest.raises(InputError, match="is not maxparity's"):
        in_process(*words)
    assert (tmp_path / "report.md").read_text() == "My thesis"


def test_only_our_own_script_is_withdrawn(tmp_path):
    (script := tmp_path / "max_op_fault/one_op.py").parent.mkdir()
    script.write_text("print('mine')")
    outputs.withdraw(tmp_path)
    assert script.exists()
    shutil.copy(ROOT / "src/maxparity/candidate/compiled/one_op.py", script)
    outputs.withdraw(tmp_path)
    assert not script.parent.exists()
