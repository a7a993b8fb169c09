"""The watch over Slurm's jobs, with stand-ins for its commands. tests/slurm has the real ones."""

import logging
import os

import pytest
from snakemake_interface_logger_plugins.common import LogEvent

from maxparity.pipeline.workflow import slurm_jobs


@pytest.fixture
def jobs():
    watched = slurm_jobs.SlurmJobs()
    for own, slurms in [(1, 501), (2, 502)]:
        hear(watched, msg=f"Job {own} has been submitted with SLURM jobid {slurms} (log: x).")
    return watched


@pytest.fixture
def command(tmp_path, monkeypatch):
    def define(name, body):
        (tmp_path / name).touch(0o755)
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return define


def hear(jobs, **fields):
    jobs.handle(logging.makeLogRecord(fields))


def test_only_our_own_preempted_job_is_queued_again(jobs, command, tmp_path):
    command("squeue", "echo 501 RUNNING; echo 502 PREEMPTED; echo 777 PREEMPTED")
    command("scontrol", f"echo $@ >> {tmp_path}/asked")
    assert jobs.look() is None
    assert (tmp_path / "asked").read_text() == "requeue 502\n"


def test_a_cluster_that_refuses_ends_the_run_with_its_answer(jobs, command):
    command("squeue", "echo 502 PREEMPTED")
    command("scontrol", "echo It is disabled >&2; exit 1")
    assert "preempted job 502, and did not queue it again. It said: It is disabled" in jobs.look()


def test_a_forgotten_job_ends_the_run_only_while_snakemake_waits_for_it(jobs, command, monkeypatch):
    monkeypatch.setattr(slurm_jobs, "FORGOTTEN_AFTER", 0)
    command("squeue", "true")
    assert jobs.look() is None, "they may be on another cluster"
    command("squeue", "echo 501 COMPLETED; echo 502 COMPLETED")
    assert jobs.look() is None
    command("squeue", "true")
    hear(jobs, event=LogEvent.JOB_FINISHED, job_id=1)
    assert "forgot job 502" in jobs.look()
    command("squeue", "exit 1")
    assert jobs.look() is None
    command("squeue", "true")
    hear(jobs, event=LogEvent.JOB_ERROR, jobid=2)
    assert jobs.look() is None
