"""Runs MAX's own tools for measuring, and reads what they give. MAX is not imported."""

import json
import os
import re
import subprocess
from pathlib import Path

from maxparity.candidate.options import serve_options
from maxparity.candidate.served.server import max_program
from maxparity.errors import StageError
from maxparity.profile.records import GpuKernel, Latency
from maxparity.records.plan import Candidate

ONE_RUN = "--prompt hello --max-new-tokens 8 --num-warmups 1 --no-device-graph-capture"
_KERNEL = re.compile(r"^ *([\d.]+)% +([\d.]+) (s|ms|us|ns) +(\d+)  (\S.*)$", re.MULTILINE)
_UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def load_options(candidate: Candidate, url: str, results: Path | str) -> list[str]:
    """Return the options of `max benchmark` for one request at a time."""
    prompt = min(256, candidate.max_length // 4)  # random tokens grow as they are encoded again
    return [
        *("--backend", "modular", "--base-url", url, "--endpoint", "/v1/completions"),
        *("--dataset-name", "random", "--random-input-len", str(prompt)),
        *("--random-output-len", str(prompt // 8), "--num-prompts", "8", "--max-concurrency", "1"),
        *("--result-filename", str(results)),
    ]


def latency(candidate: Candidate, url: str, scratch: Path) -> Latency:
    words = ["--model", str(candidate.model.path), *load_options(candidate, url, "latency.json")]
    words += ["--no-collect-gpu-stats" if candidate.devices == "cpu" else "--collect-gpu-stats"]
    if candidate.model.trust_remote_code:
        words.append("--trust-remote-code")
    # It would ask port 8001 for metrics, and that may be another server's.
    words += ["--no-collect-server-stats", f"--metrics-urls.server={url}/metrics"]
    try:
        _run(candidate, ["benchmark", *words, "--always-save-result"], scratch)
    except StageError:  # as it is when a single answer has no text
        if not (scratch / "latency.json").exists():
            raise
    found = json.loads((scratch / "latency.json").read_bytes())
    if not found.get("completed"):
        raise StageError("max benchmark had no request answered. Its log says why.")
    return Latency(
        first_token_seconds=found["median_ttft_ms"] / 1e3,
        between_tokens_seconds=found["median_tpot_ms"] / 1e3,
        utilisation=[percent / 100 for percent in found.get("gpu_utilization") or []],
    )


def gpu_kernels(candidate: Candidate, scratch: Path) -> list[GpuKernel]:
    words = ["generate", *serve_options(candidate, {}), *ONE_RUN.split(), "--profile"]
    return read_kernels(_run(candidate, words, scratch))


def read_kernels(output: str) -> list[GpuKernel]:
    """The table of Python's functions, which follows, has the same columns."""
    table = output.partition("GPU kernels")[2].partition("\n\n")[0]
    return [
        GpuKernel(
            name=name, share=float(share) / 100, seconds=float(time) * _UNITS[unit], runs=runs
        )
        for share, time, unit, runs, name in _KERNEL.findall(table)
    ]


def _run(candidate: Candidate, words: list[str], folder: Path) -> str:
    # MAX starts itself again under nsys, as a script. Its requests must not go to a proxy.
    variables = os.environ | {
        "PYTHONSAFEPATH": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    command = [*max_program(candidate), *words]
    done = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=False)
    print(output := done.stdout.decode(errors="replace"))
    if done.returncode:
        raise StageError(f"max {words[0]} ended with status {done.returncode}. Its log says why.")
    return output
