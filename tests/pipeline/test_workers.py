import importlib
import os
import subprocess
import sys
import textwrap
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from maxparity.errors import InputError, OutOfMemory, StageError
from maxparity.pipeline import log
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers import guard, remote
from maxparity.pipeline.workers.calling import Workers
from maxparity.pipeline.workers.environment import cache_apart
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.plan import Baseline
from support.processes import end_within


@pytest.fixture
def pool():
    with closing(ProcessPool(looks_ahead=False)) as pool:
        yield pool


@pytest.fixture
def call(settings, pool, tmp_path, monkeypatch):
    """Have a worker run the body of a function."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    plan = resolve(parse_config(settings))
    job = Job(
        stage="dump_max", plan=plan, runner="torch", inputs={}, folder=tmp_path, scratch=tmp_path
    )

    def run(body, side="workflow"):
        name, body = f"work_{uuid.uuid4().hex}", textwrap.indent(textwrap.dedent(body), "    ")
        (tmp_path / f"{name}.py").write_text(f"import os, time\ndef work(job):\n{body}")
        importlib.invalidate_caches()
        workers = Workers(job, log.StageLog("dump_max", tmp_path / "log"), pool)
        return getattr(workers, side).call(importlib.import_module(name).work, job)

    return run


def test_records_and_paths_go_to_another_process_and_back(call, tmp_path):
    pid, job, path = call("return os.getpid(), job, job.folder / 'é'")
    assert pid != os.getpid()
    assert (job.folder, job.plan.candidate.backend, path) == (tmp_path, "torch", tmp_path / "é")


def test_a_long_call_shows_its_time_its_last_line_and_its_log(call, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(log, "HEARTBEAT_SECONDS", 0)
    (tmp_path / "log").touch()
    call("print('Compiling model'); time.sleep(1)")
    beat = capsys.readouterr().err.splitlines()[-1]
    assert beat.startswith("[dump_max] running for 0:")
    assert beat.endswith(f"| Compiling model | log: {tmp_path / 'log'}")


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("print('last words'); os.kill(os.getpid(), 9)", OutOfMemory, r"\(Killed.*last words"),
        ("raise MemoryError", OutOfMemory, "exit status 1.*MemoryError"),
        ("1 / 0", StageError, "dump_max crashed.*ZeroDivisionError"),
        ("raise SystemExit(7)", StageError, "exit status 7"),
        (
            "f = lambda n: f(n - 1) if n else __import__('ctypes').string_at(0); f(30)",
            StageError,
            r"Segmentation fault\)\. It was in:.*string_at",
        ),
        ("from maxparity.errors import InputError\nraise InputError('No.')", InputError, "^No.$"),
    ],
)
def test_a_failure_is_explained(call, body, kind, words):
    with pytest.raises(kind, match=f"(?s){words}") as raised:
        call(body)
    assert raised.type is kind


def test_a_crash_during_the_imports_is_shown_too(call, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(2, b'no AVX'); os.abort()")
    with pytest.raises(StageError, match=r"(?s)crashed \(Aborted.*no AVX"):
        call("pass")


def test_what_a_call_leaves_behind_ends_with_its_worker(call):
    child, folder = call("""
        import subprocess, tempfile
        os.kept = tempfile.TemporaryDirectory()
        return subprocess.Popen(['sleep', '60']).pid, os.kept.name
    """)
    assert not Path(folder).exists()
    assert not psutil.pid_exists(child) or end_within(1, psutil.Process(child))


def test_telemetry_is_off_in_every_worker(call, monkeypatch):
    monkeypatch.setenv("MODULAR_TELEMETRY_ENABLED", "1")
    variables = call("return dict(os.environ)")
    assert variables["MODULAR_TELEMETRY_ENABLED"] == "0"
    assert variables["MAX_SERVE_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize("old_side", ["baseline", "candidate"])
def test_another_version_of_max_keeps_out_of_the_usual_compile_cache(settings, old_side):
    plan = resolve(parse_config(settings | {"candidate_backend": "max"}))
    candidate = plan.candidate
    old = candidate.environment.model_copy(update={"versions": {"max": "1.0"}})
    runs = {"baseline": candidate, "candidate": candidate}

    def caches():
        sides = {
            "baseline": Baseline(name="", run=runs["baseline"]),
            "candidate": runs["candidate"],
        }
        usual = {"MODULAR_CACHE_DIR": "usual"}
        return {side: cache_apart(plan.model_copy(update=sides), side, usual) for side in runs}

    assert caches() == {"baseline": {}, "candidate": {}}
    runs[old_side] = candidate.model_copy(update={"environment": old})
    apart = {old_side: {"MODULAR_CACHE_DIR": "usual/max-1.0"}}
    assert caches() == {"baseline": {}, "candidate": {}} | apart


def test_the_guard_ends_grandchildren_when_its_parent_is_gone(tmp_path):
    (tmp_path / guard.ENVIRONMENT).write_text("{}")
    command = [
        sys.executable,
        guard.__file__,
        tmp_path,
        "/bin/sh",
        "-c",
        "sleep 60 & echo $!; wait",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        sleeper = psutil.Process(int(child.stdout.readline()))
        child.stdin.close()
        assert child.wait(timeout=30) == -9
    assert end_within(0.2, sleeper)


@pytest.mark.slow
def test_the_references_process_serves_until_it_fails_and_answers_other_workers(call, pool):
    def process_of(side):
        return call("return os.getpid()", side)

    first = process_of("reference")
    assert process_of("workflow") != process_of("workflow")
    assert process_of("reference") == first
    asking = f"import {remote.__name__} as remote\nreturn remote.ask_reference(os.getpid)"
    assert call(asking) == first
    last = process_of("reference")
    with pytest.raises(StageError, match="exit status 7"):
        call("os._exit(7)", "reference")
    kept = psutil.Process(process_of("reference"))
    assert len({first, last, kept.pid}) == 3
    pool.close()
    assert end_within(3, kept)
