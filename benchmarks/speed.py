"""Times the loop from an edit to a verdict, against what people do without maxparity.

    python -m benchmarks.speed [warm] [cold]

Run it on an idle machine. `cold` compiles twice, into an empty cache of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from maxparity.plan.config import DEFAULT_MODEL
from maxparity.plan.models import resolve_model
from maxparity.runners.server import LAUNCH

FOLDER = Path("results/benchmark/speed").absolute()
QUIET = {
    "MAX_SERVE_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "0",
    "MODULAR_CRASH_REPORTING_ENABLED": "0",
}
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


def report(edit, cache=None):
    if edit:
        shutil.copytree("examples/swapped_mlp", FOLDER / "port", dirs_exist_ok=True)
        with (FOLDER / "port/__init__.py").open("a") as source:
            source.write(f"# {uuid.uuid4()}\n")
    config = [f"custom_architectures={FOLDER / 'port'}", "devices=cpu", f"out={FOLDER}"]
    return timed(*SNAKEMAKE, "report", "--config", *config, cache=cache)


def show(what, ours, against, theirs):
    print(
        f"| {what} | {ours:.1f} s | {against} | {theirs:.1f} s | {ours / theirs:.2f} |", flush=True
    )


def warm():
    generate(), report(edit=True)
    show("Edit to verdict", report(edit=True), "warm `max generate`", generate())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text("rule only:\n    shell: 'true'\n")
        bare = min(timed(*SNAKEMAKE, cwd=folder) for _ in range(3))
    show("Nothing stale", min(report(edit=False) for _ in range(3)), "one-rule workflow", bare)


def cold():
    if not (FOLDER / "verdict.json").exists():
        report(edit=True)
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        first, compiling = report(edit=True, cache=ours), generate(cache=theirs)
        show("First verdict", first, "cold `max generate`", compiling)
        command = [sys.executable, "-c", "from maxparity.cli import main; main()", "try"]
        guess = timed(*command, "rope_theta=10000", "--out", FOLDER, ok=(1,))
        show("One guess", guess, "the same guess by edit and recompile", first)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["warm", "cold"]:
        {"warm": warm, "cold": cold}[name]()
