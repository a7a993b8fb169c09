import os
import shutil
import subprocess

import pytest

from maxparity import api
from maxparity.errors import InputError
from maxparity.fix.port import replace_files
from support.command import maxparity
from support.ports import write_mlp_port

BEFORE = {"a.py": b"a = 1\n", "b.py": b"b = 1\n", "c.py": b"c = 1\n"}
AFTER = BEFORE | {"a.py": b"a = 0\n", "b.py": b"b = 0\n"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "port").mkdir()
    for name, data in BEFORE.items():
        (tmp_path / "port" / name).write_bytes(data)
    return tmp_path / "port"


def test_writing_keeps_modes_and_links(folder, tmp_path):
    (folder / "a.py").chmod(0o750)
    (folder / "b.py").symlink_to((folder / "b.py").rename(tmp_path / "real.py"))
    replace_files(folder, BEFORE, AFTER)
    assert contents(folder) == AFTER
    assert (folder / "a.py").stat().st_mode & 0o777 == 0o750
    assert (folder / "b.py").is_symlink()


@pytest.mark.parametrize("name", ["b.py", "c.py"], ids=["one to patch", "another"])
def test_nothing_is_written_if_a_file_was_saved_meanwhile(folder, name):
    (folder / name).write_bytes(b"mine\n")
    with pytest.raises(InputError, match=f"{name} has changed since it was checked"):
        replace_files(folder, BEFORE, AFTER)
    assert contents(folder) == BEFORE | {name: b"mine\n"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "needs a port"),
        ({"custom_architectures": "no/such/port"}, "there is no folder"),
        ({"candidate_backend": "torch"}, "the candidate is PyTorch"),
        ({"cases": "cases.tsv"}, "patches one port"),
        ({"custom_architecture": "my_port"}, "Did you mean 'custom_architectures'"),
    ],
)
def test_settings_that_name_no_single_max_port_are_refused(settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        api.fix(out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_real_port_with_two_faults_is_fixed(tiny, shared_store, tmp_path):
    """The port is installed too, so Python would rather import it than its copy."""
    (library := tmp_path / "lib").mkdir()
    port = write_mlp_port(library / "my_port", "return self.down_proj(ops.silu(gate) * up)")
    right = (port / "__init__.py").read_text()
    build = "        spec = super()"
    source = right.replace("* up)", "* ops.min(up, 0.5))")
    source = source.replace(build, f"        config.rope_theta = 500.0\n{build}")
    (port / "__init__.py").write_text(source, newline="\r\n")
    before, out = contents(port), tmp_path / "results"
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(library)]))

    def fix(*options):
        settings = [f"model={tiny}", f"store={shared_store}", "custom_architectures=lib/my_port"]
        environment = os.environ | {"PYTHONPATH": paths}
        status, output = maxparity("fix", *settings, *options, cwd=tmp_path, env=environment)
        assert status == 0, output
        return api.open_run(out).verdict

    verdict = fix()
    assert contents(port) == before
    assert (verdict.verdict, verdict.gates["check_graph"]) == ("graph", False)
    assert [bool(finding.patch) for finding in verdict.findings] == [True, True]
    by_hand = shutil.copytree(port, tmp_path / "by_hand")
    subprocess.run(["patch", "-p1", "-i", out / "fix.patch"], cwd=by_hand, check=True)

    assert fix("--write").gates["check_graph"]
    assert contents(port) == contents(by_hand)
    patched = (port / "__init__.py").read_bytes()
    assert (b"ops.min" in patched, b"500.0" in patched) == (False, False)
    assert patched.count(b"\n") == patched.count(b"\r\n")
    subprocess.run(["patch", "-R", "-p1", "-i", out / "fix.patch"], cwd=port, check=True)
    assert contents(port) == before
