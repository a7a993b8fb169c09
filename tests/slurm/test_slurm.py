"""The real workflow on a real Slurm: `pixi run test-slurm`."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from support.checkout import Outcome, assert_refused, copy_checkout, snakemake, start

pytestmark = pytest.mark.long
PROFILE = ("report", "--profile", "profiles/slurm")


def jobs(checkout):
    """Return the fields of the checkout's jobs, by rule and in the order of submission."""
    lines = subprocess.check_output(["scontrol", "show", "jobs", "--oneliner"], text=True)
    found = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines.splitlines()]
    own = sorted(
        (job for job in found if job.get("WorkDir") == str(checkout)),
        key=lambda job: int(job["JobId"]),
    )
    return [(re.match(r"rule_(\w+?)(_wildcards|$)", job["Comment"])[1], job) for job in own]


def test_real_max_runs_beside_the_reference_and_resumes_after_a_cancelled_job(
    tmp_path, monkeypatch
):
    monkeypatch.setenv(
        "MODULAR_CACHE_DIR",
        os.environ.get("MODULAR_CACHE_DIR", str(Path.home() / ".cache/modular")),
    )
    checkout = copy_checkout(tmp_path)
    config = {"devices": "cpu", "custom_architectures": "examples/swapped_mlp"}
    with start(checkout, *PROFILE, **config) as run:
        while run.poll() is None and not list(checkout.glob("results/store/dump_max/.*.draft")):
            time.sleep(0.5)
        assert run.poll() is None, run.stdout.read()
        subprocess.run(["scancel", dict(jobs(checkout))["dump_max"]["JobId"]], check=True)
        output = run.communicate()[0]
    if run.returncode:  # the plugin may retry a cancelled job, or give up
        output = snakemake(checkout, *PROFILE, **config).output
    assert Outcome(0, output, checkout / "results").sites == ["layers.7.mlp"]

    submitted = jobs(checkout)
    first = dict(reversed(submitted))
    assert "report" not in first
    assert first["dump_max"]["JobState"] == "CANCELLED"
    assert first["dump_reference"]["SubmitTime"] < first["validate_comparator"]["EndTime"]
    assert not any("gpu" in job.get("TresPerNode", "") for _, job in submitted)
    assert len(list(checkout.glob("results/store/validate_comparator/[0-9a-f]*"))) == 1
    assert snakemake(checkout, *PROFILE, **config).started == {"report"}


def test_only_a_compile_asks_for_the_gpu_and_a_refusal_is_queued_once(tiny, tmp_path):
    checkout, config = copy_checkout(tmp_path), {"model": tiny, "control_model": tiny}
    assert_refused(snakemake(checkout, *PROFILE, **config), "never guessed")
    config |= {"devices": "gpu:3", "gpu_type": "a100", "gpu_partition": "gpu"}
    options = (*PROFILE, "--default-resources", "slurm_partition=cpu")
    outcome = snakemake(checkout, *options, **config)
    assert_refused(outcome, "did not queue serve_check", "--gres=gpu:a100:1", "slurm_gpu_type")
    outcome = snakemake(checkout, *options, **config, slurm_gpu_type="pretend-1")
    assert_refused(outcome, "MAX finds no GPU")  # it is only pretend
    queued = [(r, job) for r, job in jobs(checkout) if "a100" not in job.get("TresPerNode", "")]
    ((rule, job),) = [(r, job) for r, job in queued if "gpu" in job.get("TresPerNode", "")]
    assert (rule, job["TresPerNode"].partition("gpu")[2]) == ("serve_check", ":pretend-1:1")
    partitions = {rule: job["Partition"] for rule, job in jobs(checkout)}
    assert (partitions.pop("serve_check"), set(partitions.values())) == ("gpu", {"cpu"})
    (manifest,) = checkout.glob("results/store/compare/*/manifest.json")
    recorded = json.loads(manifest.read_text())
    assert recorded["slurm_job"] in {job["JobId"] for _, job in jobs(checkout)}
    assert recorded["slurm_node"] == "localhost"


@pytest.mark.parametrize(
    ("ending", "attempts"), [("raise ValueError", 1), ("os.kill(os.getpid(), 9)", 2)]
)
def test_only_a_lack_of_memory_is_queued_again_and_asks_for_more(tiny, tmp_path, ending, attempts):
    checkout = copy_checkout(tmp_path)
    (checkout / "port.py").write_text(f"import os\n\ndef patch(model):\n    {ending}\n")
    config = {"model": tiny, "control_model": tiny, "devices": "cpu"}
    config |= {"candidate_backend": "torch", "candidate_patch": "port.py"}
    assert snakemake(checkout, *PROFILE, "--retries", "1", **config).status
    tried = [job for rule, job in jobs(checkout) if rule == "dump_max"]
    memory = [int(job["MinMemoryNode"].rstrip("M")) for job in tried]
    assert len(set(memory)) == len(memory) == attempts
    assert memory == sorted(memory)


def test_a_request_that_no_node_can_meet_is_named(tiny, tmp_path):
    checkout, config = copy_checkout(tmp_path), {"model": tiny, "devices": "cpu"}
    more = ("--set-resources", "check_reference:mem_mb=900000")
    outcome = snakemake(checkout, *PROFILE, *more, **config)
    assert_refused(outcome, "did not queue check_reference, which asks for", "--mem 900000")


@pytest.mark.parametrize("may_requeue", [True, False])
def test_a_job_that_preemption_cancels_does_not_hang_the_run(tiny, tmp_path, may_requeue):
    checkout, config = copy_checkout(tmp_path), {"model": tiny, "control_model": tiny}
    config |= {"devices": "cpu", "candidate_backend": "torch"}
    options = PROFILE if may_requeue else (*PROFILE, "--slurm-no-requeue")
    with start(checkout, *options, **config) as run:
        while not any(job["JobState"] == "RUNNING" for _, job in jobs(checkout)):
            assert run.poll() is None, run.stdout.read()
            time.sleep(0.2)
        urgent = ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null"]
        subprocess.run([*urgent, "--wrap=true"], check=True, cwd="/")
        output = run.communicate(timeout=1200)[0]
    if may_requeue:
        assert "was preempted, and is queued again" in output
        assert Outcome(0, output, checkout / "results").verdict["verdict"] == "parity"
    else:
        assert run.returncode
        assert "and did not queue it again" in output
