"""A result is reused exactly while all that the user's code read is as it was."""

import json
import shutil
import socket
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub.utils import filter_repo_objects
from safetensors.numpy import save_file

from maxparity.pipeline.workers.file_reads import Watcher
from maxparity.plan.reads import edited_since_planned, note_reads, with_changes
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.reads import Seen
from maxparity.store.checkpoints.models import find_model
from support.pipeline import route_of, run_stages

IMPORTS = """
import ctypes, functools, glob, os, subprocess, sys, socket, tempfile
from pathlib import Path
import numpy, pyarrow.parquet, safetensors.numpy, torch, transformers
from safetensors import safe_open
"""
REMOTE = """
import os
from transformers import LlamaForCausalLM

class Own(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.has_gains = os.path.exists(f"{config.name_or_path}/gains.bin")
"""


@pytest.fixture
def changes(settings, tiny, tmp_path, monkeypatch):
    """Run some source as a port in a folder of files. Give what tells its part of the keys."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    write_files(home, 1)
    (port := tmp_path / "mine.py").write_text("")
    store, model = tmp_path / "store", shutil.copytree(tiny, tmp_path / "model")
    store.mkdir()
    given = {"candidate_patch": str(port), "model": str(model), "store": str(store)}
    candidate = resolve(parse_config(settings | given)).candidate

    def run(source):
        scope = {"MODEL": model}
        exec(IMPORTS, scope)
        began = tmp_path / "began"
        began.touch()
        with (watcher := Watcher(None, [], [])).watching():
            exec(compile(textwrap.dedent(source), str(port), "exec"), scope)
        note_reads(candidate, store, watcher.seen(), began.stat().st_ctime_ns)
        return lambda own=candidate: with_changes(own, store).changed

    run.candidate, run.store = candidate, store
    return run


def write_files(home, value):
    values = np.full(4, value, np.float32)
    save_file({"x": values}, home / "x.safetensors")
    np.save(home / "x.npy", values)
    pq.write_table(pa.table({"x": values}), home / "x.parquet")
    (home / "config.json").write_text(f'{{"model_type": "llama", "vocab_size": {value}}}')
    (home / "sized").write_text("x" * value)
    (home / "folder").mkdir(exist_ok=True)
    (home / "latest").unlink(missing_ok=True)
    (home / "latest").symlink_to(f"version-{value}")
    if value > 1:
        (home / "folder/my_overrides.py").touch()
        for name in ("optional.txt", "folder/new.txt"):
            shutil.copy(home / "x.safetensors", home / name)


@pytest.mark.parametrize(
    "source",
    [
        "with safe_open('x.safetensors', 'numpy') as file: file.get_tensor('x')",
        "functools.partial(safe_open, framework='pt')(Path('x.safetensors'))",
        "safetensors.numpy.load_file(filename='x' + '.safetensors')",
        "pyarrow.parquet.ParquetFile(memory_map=True, source='x.parquet')",
        "torch.from_file('x.npy', size=1)",
        "numpy.load('x.npy', mmap_mode='r+')",
        "ctypes.CDLL(None).fopen(b'x.npy', b'r')",
        "transformers.AutoConfig.from_pretrained('.')",
        "Path('optional.txt').exists()",
        "os.access('optional.txt', os.R_OK)",
        "try: safe_open('optional.txt', 'numpy')\nexcept OSError: pass",
        "os.path.getsize('sized')",
        "Path('latest').resolve()",
        "sys.path.append('folder')\ntry: import my_overrides\nexcept ImportError: sys.path.pop()",
        "os.listdir('folder')",
        "glob.glob('f*/*.txt')",
        "list(Path().rglob('new*'))",
    ],
)
def test_what_is_read_listed_or_looked_for_is_in_the_key(changes, tmp_path, source):
    changed = changes(source)
    assert changed() == {}
    write_files(tmp_path / "home", 2)
    assert changed()


@pytest.mark.parametrize(
    "source",
    [
        "print('x.npy', Path('x.npy').exists(), os.path.isfile('x.parquet'))",
        "os.path.exists('log') or print('new'); open('log', 'a').write('more')",
        "torch.save(torch.rand(2), 'debug.pt')",
        "with tempfile.TemporaryDirectory() as own: numpy.save(own + '/a', 1); os.listdir(own)",
        "os.makedirs('dumps', exist_ok=True); tempfile.mkstemp(dir='dumps')",
    ],
)
def test_what_is_only_written_or_named_is_in_no_key(changes, tmp_path, source):
    changes(source)
    changed = changes(source)
    write_files(tmp_path / "home", 2)
    assert (changed(), edited_since_planned(changes.candidate, changes.store)) == ({}, [])


def test_a_module_that_was_missing_is_in_the_key(changes, tmp_path):
    changed = changes("try: import my_overrides\nexcept ImportError: pass")
    usual = changes.candidate.environment
    environment = usual.model_copy(update={"paths": [*usual.paths, tmp_path]})
    there = changes.candidate.model_copy(update={"environment": environment})
    assert changed(there) == {}
    (tmp_path / "my_overrides.py").touch()
    assert changed(there)


def test_a_file_beside_the_weights_follows_the_checkpoint(changes, tmp_path):
    np.save(tmp_path / "model/scales.npy", [1, 1])
    changed = changes("numpy.load(MODEL / 'scales.npy')")
    copy = shutil.copytree(tmp_path / "model", tmp_path / "copy")
    model = changes.candidate.model.model_copy(update={"path": copy})
    moved = changes.candidate.model_copy(update={"model": model})
    assert changed(moved) == {}
    np.save(copy / "scales.npy", [1, 3])
    assert (changed(), bool(changed(moved))) == ({}, True)


def test_what_remote_code_reads_is_in_the_references_key(settings, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "remote")
    (model / "own.py").write_text(REMOTE)
    config = json.loads((model / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    (model / "config.json").write_text(json.dumps(config))
    settings |= {"model": str(model), "trust_remote_code": True}
    first = run_stages(settings, until="check_reference").key("check_reference")
    assert run_stages(settings, until="preflight").key("check_reference") == first
    (model / "gains.bin").touch()
    assert run_stages(settings, until="preflight").key("check_reference") != first


def test_remote_code_from_another_repository_is_never_reused(changes):
    model = changes.candidate.model.model_copy(update={"trust_remote_code": True})
    (model.path / "config.json").write_text('{"auto_map": {"AutoModel": "some/other--own.Own"}}')
    remote = changes.candidate.model_copy(update={"model": model})
    note_reads(remote, changes.store, Seen(reads=[], written=[]), 0)
    assert with_changes(remote, changes.store) != with_changes(remote, changes.store)


def test_the_weights_that_max_would_load_are_fetched(tmp_path, monkeypatch):
    wanted = {"config.json", "model.safetensors", "tuned/model.safetensors"}
    others = ["checkpoint-5/model.safetensors", "raw/consolidated.safetensors", "onnx/config.json"]
    fetched = set()

    def download(_, allow_patterns, ignore_patterns, **__):
        patterns = {"allow_patterns": allow_patterns, "ignore_patterns": ignore_patterns}
        fetched.update(filter_repo_objects([*wanted, *others], **patterns))
        return str(tmp_path)

    monkeypatch.setattr("maxparity.store.checkpoints.hub.snapshot_download", download)
    find_model("model", "some/model", "main")
    assert fetched == wanted


def test_code_that_starts_a_program_is_never_reused(changes):
    changed = changes("subprocess.run(['true'])")
    assert changed() != changed()


def test_code_that_uses_the_network_is_never_reused(changes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        changed = changes(f"socket.create_connection({server.getsockname()}).close()")
    assert changed() != changed()


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), lambda path: path.unlink()])
def test_a_lost_list_retires_its_results_once(changes, damage):
    changed = changes("open('sized').close()")
    damage(next(changes.store.glob("reads/of-*.json")))
    planned = with_changes(changes.candidate, changes.store)
    note_reads(planned, changes.store, Seen(reads=[], written=[]), 0)
    assert changed() == planned.changed != {}


def test_weights_in_a_subfolder_are_in_maxs_key(settings, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    config = parse_config(settings | {"model": str(model), "candidate_backend": "max"})

    def key_with(folder, value):
        (model / folder).mkdir(exist_ok=True)
        save_file({"model.norm.weight": np.full(2, value)}, model / folder / "a.safetensors")
        return route_of(resolve(config)).key("preflight")

    plain = route_of(resolve(config)).key("preflight")
    assert key_with("checkpoint-500", 1) == plain  # which MAX passes over
    assert len({plain, key_with("tuned", 1), key_with("tuned", 2)}) == 3


def test_a_verdict_follows_a_file_that_appears(verdict_of, tmp_path):
    override = tmp_path / "override.txt"
    patch = f"import os\nnet.norm.weight *= 1 + os.path.exists({str(override)!r})"
    assert verdict_of(patch).verdict == "parity"
    override.touch()
    assert verdict_of(patch).verdict == "graph"
    override.unlink()
    assert verdict_of(patch).verdict == "parity"
    assert ">ran<" not in (tmp_path / "out/report.html").read_text()
