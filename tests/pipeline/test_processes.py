import os
import subprocess
import sys
import uuid
from types import SimpleNamespace

import psutil
import pytest

from maxparity.errors import StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Step
from maxparity.pipeline.workers import guard, processes
from maxparity.pipeline.workers.compile_cache import cache_apart
from maxparity.pipeline.workers.relay import ADDRESS, hand_over
from maxparity.pipeline.workers.sharing import shared_workers
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.plan import Baseline
from support.processes import end_within


@pytest.fixture
def run_step(settings, tmp_path, monkeypatch):
    def run(body, side="workflow", launch=processes.launch_alone):
        name = f"step_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"import os, time\ndef run(job):\n    {body}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        plan = resolve(parse_config(settings))
        job = Job(
            plan=plan,
            folder=tmp_path,
            scratch=tmp_path,
            entries={},
            stage="compare",
            runner="torch",
        )
        work = SimpleNamespace(__module__=name, __name__="run")
        processes.ChildProcesses("dump_max", tmp_path / "log", launch)(job, Step(side, work))

    return run


def test_a_long_step_shows_its_time_its_last_line_and_its_log(
    run_step, monkeypatch, capsys, tmp_path
):
    monkeypatch.setattr(processes, "HEARTBEAT_SECONDS", 0)
    run_step("print('Compiling model'); time.sleep(2.5)")
    beat = capsys.readouterr().err.splitlines()[-1]
    assert beat.startswith("[dump_max] running for 0:")
    assert beat.endswith(f"| Compiling model | log: {tmp_path / 'log'}")


def test_a_native_crash_is_reported_with_its_log(run_step):
    with pytest.raises(StageError, match=r"(?s)dump_max crashed \(Killed.*last words"):
        run_step("print('last words'); os.kill(os.getpid(), 9)")


def test_a_segmentation_fault_shows_its_innermost_calls(run_step):
    deep = "f = lambda n: f(n - 1) if n else __import__('ctypes').string_at(0); f(30)"
    with pytest.raises(StageError, match=r"(?s)Segmentation fault\)\. It was in:.*string_at"):
        run_step(deep)


def test_telemetry_is_off_in_every_step(run_step, monkeypatch, tmp_path):
    monkeypatch.setenv("MODULAR_TELEMETRY_ENABLED", "1")
    run_step(
        "print(os.environ['MODULAR_TELEMETRY_ENABLED'], os.environ['MAX_SERVE_DISABLE_TELEMETRY'])"
    )
    assert (tmp_path / "log").read_text().endswith("\n0 1\n")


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


def test_the_guard_ends_grandchildren_when_its_parent_is_gone():
    with subprocess.Popen(
        [sys.executable, guard.__file__, "sh", "-c", "sleep 60 & echo $!; wait"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        sleeper = psutil.Process(int(child.stdout.readline()))
        child.stdin.close()
        assert child.wait(timeout=30) == -9
    assert end_within(0.2, sleeper)


@pytest.mark.slow
def test_a_runs_jobs_share_the_references_process_until_it_fails(run_step, tmp_path):
    def in_the_run(order, _):
        return hand_over(os.environ[ADDRESS], "step", order.model_dump_json())

    def process_of(side, body=""):
        run_step(f"print(os.getpid()); {body}", side, in_the_run)
        return (tmp_path / "log").read_text().split()[-1]

    with shared_workers():
        first = process_of("reference")
        assert process_of("workflow") != process_of("workflow")
        assert process_of("reference") == first
        with pytest.raises(StageError, match="exit status 7"):
            process_of("reference", "os._exit(7)")
        last = process_of("reference")
        assert last != first
        kept = psutil.Process(int(last))
    assert end_within(3, kept)
