"""Times the loop from an edit to a verdict, against what people do without maxparity.

    python -m benchmarks.speed [warm] [cold] [parity]

Run it on an idle machine. `cold` and `parity` compile into empty caches of their own.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from maxparity.plan.config import DEFAULT_MODEL
from maxparity.plan.models import resolve_model
from maxparity.workflow.watch import WAITING

FOLDER = Path("results/benchmark/speed").absolute()
EXAMPLE, FAULT = Path("examples/wrong_activation"), "ops.gelu(gate) * up"
QUIET = {
    "MAX_SERVE_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "0",
    "MODULAR_CRASH_REPORTING_ENABLED": "0",
}
LAUNCH = "from max._entrypoints.pipelines import main; main()"
PAUSE_SECONDS = 20
TURNS, COLD_TURNS = 5, 3
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "1"]


def timed(*command, cache=None, cwd=None, ok=(0,)):
    environment = os.environ | QUIET | ({"MODULAR_CACHE_DIR": cache} if cache else {})
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    assert done.returncode in ok, done.stdout + done.stderr
    print(*(line for line in done.stderr.splitlines() if "] done" in line), file=sys.stderr)
    return seconds


def generate(cache=None):
    words = ["--model", resolve_model("model", DEFAULT_MODEL).path, "--devices", "cpu"]
    words += ["--quantization-encoding", "float32", "--max-length", "1024", "--max-batch-size", "4"]
    words += ["--max-new-tokens", "16", "--prompt", "Hello"]
    return timed(sys.executable, "-c", LAUNCH, "generate", *words, cache=cache)


def report(folder, port=None, cache=None, expected="graph"):
    config = ["devices=cpu", f"out={folder}", f"store={folder}/store"]
    config += [f"custom_architectures={port}"] if port else []
    seconds = timed(*SNAKEMAKE, "report", "--config", *config, cache=cache)
    assert json.loads(Path(folder, "verdict.json").read_text())["verdict"] == expected
    return seconds


def edited_port():
    """Return a faulty port whose graph no earlier run has seen."""
    port = shutil.copytree(EXAMPLE, FOLDER / "port", dirs_exist_ok=True)
    source = (port / "__init__.py").read_text()
    assert source.count(FAULT) == 1
    edit = f"ops.silu(gate) * up * {random.uniform(1.1, 1.5)}"
    (port / "__init__.py").write_text(source.replace(FAULT, edit))
    return port


def show(what, seconds, against, usual):
    print(
        f"| {what} | {seconds:.1f} s | {against} | {usual:.1f} s | {seconds / usual:.2f} |",
        flush=True,
    )


def watched():
    """Time the second edit, after a pause in which a person would make it."""
    command = [sys.executable, "-c", "from maxparity.cli import main; main()", "watch"]
    command += ["devices=cpu", f"out={FOLDER}", f"store={FOLDER}/store"]
    command += [f"custom_architectures={edited_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            next(line for line in watch.stdout if WAITING in line)
            time.sleep(PAUSE_SECONDS)
            started = time.perf_counter()
            edited_port()
            verdict = next(line for line in watch.stdout if line.startswith("verdict: "))
            assert verdict.startswith("verdict: graph")
            return time.perf_counter() - started
        finally:
            watch.terminate()


def warm():
    generate(), report(FOLDER, edited_port())
    turns = [(generate(), report(FOLDER, edited_port())) for _ in range(TURNS)]
    usual, edit = map(median, zip(*turns, strict=True))
    show("Edit of the graph", edit, "warm `max generate`", usual)
    show("The same under `maxparity watch`", watched(), "warm `max generate`", usual)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text("rule only:\n    shell: 'true'\n")
        bare = min(timed(*SNAKEMAKE, cwd=folder) for _ in range(3))
    idle = min(report(FOLDER, FOLDER / "port") for _ in range(3))
    show("Nothing stale", idle, "one-rule workflow", bare)


def cold_turn():
    with tempfile.TemporaryDirectory() as folder:
        faulty = report(f"{folder}/faulty", EXAMPLE.absolute(), cache=f"{folder}/unused")
        compiling = generate(cache=f"{folder}/usual")
    print(f"{faulty:.1f} s against {compiling:.1f} s", file=sys.stderr)
    return faulty, compiling


def cold():
    faulty, compiling = map(median, zip(*(cold_turn() for _ in range(COLD_TURNS)), strict=True))
    show("First verdict on a faulty port", faulty, "cold `max generate`", compiling)


def parity():
    with tempfile.TemporaryDirectory() as folder:
        right = report(f"{folder}/right", cache=f"{folder}/cache", expected="parity")
        show("First `parity`", right, "cold `max generate`", generate(cache=f"{folder}/usual"))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["warm", "cold", "parity"]:
        {"warm": warm, "cold": cold, "parity": parity}[name]()
