"""init, doctor and gc, and the package as pip installs it."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from maxparity.cli.arguments import gather_settings
from maxparity.errors import InputError
from maxparity.plan.settings.config import parse_config
from maxparity.store.usage import in_use
from support.checkout import ROOT
from support.command import in_process, maxparity


def test_init_writes_a_valid_config_and_overwrites_none(tmp_path):
    assert in_process("init", tmp_path)[0] == 0
    assert parse_config(*gather_settings(tmp_path / "maxparity.yaml", [], {})) == parse_config({})
    with pytest.raises(InputError, match="exists"):
        in_process("init", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("\r\ndevices: CPU\r\nout: ~/my résults\r\n".encode(encoding))
    config = parse_config(*gather_settings(tmp_path / "c.yaml", [], {}))
    assert (config.devices, config.out) == ("cpu", "~/my résults")


def test_gc_removes_only_what_no_report_rests_on(verdict_of, tmp_path):
    store = tmp_path / "store"
    for fault in ("net.norm.weight *= 2", "net.norm.weight *= 3"):
        verdict_of(fault, store=store)
    (store / "compare/notes").mkdir()
    before = set(store.glob("*/[!.]*"))
    assert "Would remove 4 entries" in in_process("gc", "--store", store, "--dry-run")[1]
    with in_use(store), pytest.raises(InputError, match="A run is using"):
        in_process("gc", "--store", store)
    assert set(store.glob("*/[!.]*")) == before
    in_process("gc", "--store", store)
    removed = {path.parent.name for path in before - set(store.glob("*/[!.]*"))}
    assert removed == {"preflight", "dump_max", "compare", "bisect"}
    verdict_of("net.norm.weight *= 3", store=store)
    assert ">ran<" not in (tmp_path / "out/report.html").read_text()


def test_gc_removes_nothing_while_a_runs_record_is_damaged(verdict_of, tmp_path):
    verdict_of(store=(store := tmp_path / "store"))
    (record,) = store.glob("*/run-*.json")
    record.write_bytes(record.read_bytes()[:50])
    before = set(store.glob("*/*"))
    with pytest.raises(InputError, match="is damaged"):
        in_process("gc", "--store", store)
    assert set(store.glob("*/*")) == before


@pytest.mark.slow
def test_doctor_finds_a_port_that_registers_nothing(tiny, tmp_path):
    (tmp_path / "port.py").write_text("")
    status, output = maxparity(
        "doctor",
        f"model={tiny}",
        f"control_model={tiny}",
        "devices=cpu",
        "custom_architectures=port.py",
        cwd=tmp_path,
    )
    states = dict(
        line.partition(":")[0].split()[::-1] for line in output.splitlines() if line[0] != "["
    )
    assert status == 1
    assert states == dict.fromkeys(
        ["out", "store", "settings", "devices", "reference", "candidate", "disk"], "ok"
    ) | {"port": "FAILED"}


@pytest.mark.slow
def test_doctor_checks_each_case_and_the_store(settings, tmp_path):
    (sheet := tmp_path / "cases.csv").write_text("name,encoding\nright,\nwrong,q4_k\n")
    words = [f"{key}={value}" for key, value in settings.items()]
    status, output = in_process("doctor", *words, f"cases={sheet}", "--store", sheet / "store")
    failed = [line.split(":")[0].split()[1] for line in output.splitlines() if "FAILED" in line]
    assert (status, failed) == (1, ["store", "wrong"])
    assert "ok     right: port" in output


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert in_process("--version") == (0, f"maxparity {project['version']}\n")


@pytest.mark.slow
def test_what_follows_two_dashes_goes_to_snakemake(settings, tmp_path):
    (sheet := tmp_path / "cases.csv").write_text("name,encoding\nright,\nwrong,q4_k\n")
    words = [f"{key}={value}" for key, value in (settings | {"cases": sheet}).items()]
    status, output = maxparity("run", *words, "--", "-n", cwd=tmp_path)
    assert (status, (tmp_path / "out").exists()) == (0, False), output
    assert "The case wrong is refused" in output
    assert maxparity("run", *words, "--", "--config", "model=m", cwd=tmp_path)[0] == 2


@pytest.mark.long
def test_the_pip_of_a_new_venv_resolves_max(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True, env=os.environ)
    pip = [tmp_path / "bin/pip", "install", "--dry-run", f"{ROOT}[max]"]
    assert "modular-26.7.0" in subprocess.check_output(pip, text=True, env=os.environ)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_the_installed_command_works_outside_the_checkout(settings, tmp_path, source):
    # Importing MAX sets PYTHONEXECUTABLE behind os.environ's back, which would undo the venv.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def run(*command, cwd=None):
        subprocess.run(list(map(str, command)), check=True, cwd=cwd, env=environment)

    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (wanted,) = tmp_path.glob("*.whl")
    else:  # a repository of the working tree, whatever is committed
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            f"--git-dir={tmp_path}/r.git",
        ]
        run("git", "init", "-q", "--bare", tmp_path / "r.git")
        run(*git, f"--work-tree={ROOT}", "add", "-A", cwd=ROOT)
        run(*git, f"--work-tree={ROOT}", "commit", "-qm", "All", cwd=ROOT)
        wanted = f"git+{(tmp_path / 'r.git').as_uri()}"
    run(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    run(venv / "bin/pip", "install", "-q", "--no-deps", wanted)
    # It borrows this environment's libraries. A plain path skips the checkout's editable install.
    (site,) = venv.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (work := tmp_path / "work").mkdir()
    run(venv / "bin/maxparity", "init", cwd=work)
    run(
        venv / "bin/maxparity",
        "run",
        "--check",
        *(f"{k}={v}" for k, v in settings.items()),
        cwd=work,
    )
    assert json.loads((tmp_path / "out/verdict.json").read_text())["verdict"] == "parity"
    assert (site / "maxparity/_workflow/profiles/slurm/config.yaml").exists()


def test_the_shell_completes_a_command():
    words = {
        "_MAXPARITY_COMPLETE": "complete_bash",
        "COMP_WORDS": "maxparity ver",
        "COMP_CWORD": "1",
    }
    command = [Path(sys.executable).with_name("maxparity")]
    assert subprocess.check_output(command, env=os.environ | words, text=True).split() == ["verify"]
