"""Runs the real `snakemake` command, as a user would."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass
class Outcome:
    status: int
    output: str
    out: Path

    @property
    def started(self):
        """The jobs that Snakemake ran, by its own account."""
        return set(re.findall(r"Finished jobid: \d+ \(Rule: (\w+)\)", self.output))

    @property
    def verdict(self):
        assert (self.out / "verdict.json").exists(), self.output
        return json.loads((self.out / "verdict.json").read_text())

    @property
    def causes(self):
        return [(finding["cause"], finding["status"]) for finding in self.verdict["findings"]]

    @property
    def sites(self):
        return [site for finding in self.verdict["findings"] for site in finding["sites"]]


def copy_checkout(folder):
    for name in ("src", "profiles", "config", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)
    return folder


def start(checkout, *words, **config):
    command = [sys.executable, "-m", "snakemake", *(words or ["report"])]
    command += [] if "--profile" in words else ["--cores", "1"]
    command += ["--config", *(f"{k}={v}" for k, v in config.items())] if config else []
    paths = [str(checkout / "src"), os.environ.get("EXTRA_PYTHONPATH")]
    return subprocess.Popen(
        command,
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def snakemake(checkout, *words, **config):
    process = start(checkout, *words, **config)
    output, _ = process.communicate()
    return Outcome(process.returncode, output, checkout / config.get("out", "results"))


def assert_refused(outcome, *words):
    assert outcome.status != 0
    assert "Traceback" not in outcome.output
    assert "Exception" not in outcome.output
    message = outcome.output[outcome.output.rindex("maxparity: ") :]
    assert len(message) < 700
    for word in words:
        assert word in message
    assert not (outcome.out / "verdict.json").exists()
