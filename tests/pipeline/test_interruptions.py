import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from maxparity.errors import InputError, Stopped
from maxparity.pipeline.build import DUMPS, build
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.plan.host import disk
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from support.checkout import ROOT
from support.pipeline import route_of, run_stages, write_reports

# Copies a finished stage's files into its draft, and dies before publishing them.
DIE = """
import os, shutil, sys
from pathlib import Path
from benchmarks.running import route_of
from maxparity.records.plan import Plan
from maxparity.pipeline.build import build

plan, stage, whole = Plan.model_validate_json(sys.stdin.read()), sys.argv[1], sys.argv[2]
class Dying:
    def run(self, call, log):
        shutil.copytree(whole, call.job.folder, dirs_exist_ok=True)
        os.kill(os.getpid(), 9)
build(route_of(plan), stage, plan.out / "log", Dying())
"""


@pytest.mark.slow
def test_sigkill_in_any_stage_leaves_no_entry_and_no_lock(settings, tmp_path):
    settings["store"] = str(tmp_path / "store")
    route = run_stages(settings)
    plan = route.submitted
    for stage in list(route.stages()):
        whole = shutil.move(route.entry(stage).path, tmp_path / stage)
        done = subprocess.run(
            [sys.executable, "-c", DIE, stage, whole],
            input=plan.model_dump_json().encode(),
            cwd=ROOT,
        )
        assert done.returncode == -signal.SIGKILL
        assert not route.entry(stage).verify()
        assert write_reports(run_stages(settings))[0].verdict == "parity"
        assert not list(plan.store.glob("*/*.draft"))


def test_dumps_that_will_not_fit_are_refused_and_the_estimate_is_near(
    settings, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    settings["store"] = str(tmp_path / "store")
    with pytest.raises(InputError, match=r"The dumps need about .* GB.*maxparity gc"):
        run_stages(settings)
    monkeypatch.setattr("maxparity.pipeline.build.require_room", lambda _, size: asked.append(size))
    run_stages(settings, until="dump_max")
    used = sum(os.path.getsize(f) for name in DUMPS for f in (tmp_path / "store" / name).rglob("*"))
    assert 0.6 < asked[0] / used < 1.5


def test_a_stage_that_waits_for_another_run_can_be_stopped(settings, tmp_path, capsys):
    route, pool = route_of(resolve(parse_config(settings))), ProcessPool()
    pool.close()
    with route.entry("preflight").locked(print), ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(build, route, "preflight", tmp_path / "log", pool)
        assert isinstance(waiting.exception(timeout=30), Stopped)
    assert "waiting for another run" in capsys.readouterr().err
