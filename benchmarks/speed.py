"""Times the loop from an edit to a verdict, against what people do without maxparity.

    python -m benchmarks.speed [warm] [sheet] [cold] [parity]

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
from unittest.mock import patch

import httpx
import psutil
from huggingface_hub.constants import HF_HOME

from benchmarks.speed_limits import parts_of_serve_check, unaided
from maxparity.api import open_run
from maxparity.candidate.served.server import serving
from maxparity.pipeline.workflow.watch import WAITING
from maxparity.plan.settings.config import DEFAULT_MODEL
from maxparity.store.checkpoints.models import resolve_model
from maxparity.store.entries import MANIFEST

FOLDER = Path("results/benchmark/speed").absolute()
EXAMPLE, FAULT = Path("examples/wrong_activation"), "ops.gelu(gate) * up"
QUIET = {
    "MAX_SERVE_DISABLE_TELEMETRY": "1",
    "MODULAR_TELEMETRY_ENABLED": "0",
    "MODULAR_CRASH_REPORTING_ENABLED": "0",
}
LAUNCH = "from max._entrypoints.pipelines import main; main()"
PAUSE_SECONDS = 10
TURNS, CASES = 7, 200
MAXPARITY = [sys.executable, "-c", "from maxparity.cli import main; main()"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "1"]


def timed(*command, cache=None, cwd=None, ok=(0,)):
    """`cache` takes the place of MAX's and of ours. The model stays downloaded."""
    own = {"MODULAR_CACHE_DIR": cache, "XDG_CACHE_HOME": cache, "HF_HOME": HF_HOME}
    environment = os.environ | QUIET | (own if cache else {})
    started, _ = time.perf_counter(), psutil.cpu_percent()
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    assert done.returncode in ok, done.stdout + done.stderr
    ends = (line for line in done.stderr.splitlines() if "] done" in line)
    print(f"[{seconds:.1f} s, cores {psutil.cpu_percent():.0f}% busy]", *ends, file=sys.stderr)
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


def stages(folder):
    run, names = open_run(folder), ("preflight", "dump_max", "compare", "bisect")
    seconds = (json.loads((run.entry(name) / MANIFEST).read_bytes())["seconds"] for name in names)
    print("  of which", found := dict(zip(names, seconds, strict=True)), flush=True)
    return found


def watched():
    """Time later edits and a guess, each after a pause in which a person would make it."""
    command = [*MAXPARITY, "watch", "devices=cpu", f"out={FOLDER}", f"store={FOLDER}/store"]
    command += [f"custom_architectures={edited_port()}"]
    edits = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            next(line for line in watch.stdout if WAITING in line)
            for _ in range(TURNS):
                time.sleep(PAUSE_SECONDS)
                started = time.perf_counter()
                edited_port()
                verdict = next(line for line in watch.stdout if line.startswith("verdict: "))
                assert verdict.startswith("verdict: graph")
                edits.append(time.perf_counter() - started)
            time.sleep(PAUSE_SECONDS)
            guess = [*MAXPARITY, "try", "hidden_act=gelu", "--out", FOLDER]
            return median(edits), median(timed(*guess, ok=(1,)) for _ in range(TURNS))
        finally:
            watch.terminate()


def warm():
    generate(), report(FOLDER, edited_port())
    turns = [(generate(), report(FOLDER, edited_port())) for _ in range(TURNS)]
    usual, edit = map(median, zip(*turns, strict=True))
    show("Edit of the graph", edit, "warm `max generate`", usual)
    print("  turn by turn:", *(f"{ours / theirs:.2f}" for theirs, ours in turns), flush=True)
    starting = stages(FOLDER)["preflight"]
    edit, guess = watched()
    show("The same under `maxparity watch`", edit, "warm `max generate`", usual)
    building = stages(FOLDER)["preflight"]
    show("`maxparity try` under a watch", guess, "warm `max generate`", usual)
    idle, bare = min(report(FOLDER, FOLDER / "port") for _ in range(TURNS)), bare_workflow()
    show("Nothing stale", idle, "one-rule workflow", bare)

    print("transformers alone:", plain := unaided(open_run(FOLDER)))
    replay = plain["float32"] + plain["float64"]
    passes = plain["float32"] + replay
    show("Least for an edit", bare + starting + passes, "warm `max generate`", usual)
    show("Least under a watch", building + passes, "warm `max generate`", usual)
    show("Least for `maxparity try`", replay, "warm `max generate`", usual)


def bare_workflow():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text("rule only:\n    shell: 'true'\n")
        return min(timed(*SNAKEMAKE, cwd=folder) for _ in range(TURNS))


def sheet():
    with tempfile.TemporaryDirectory() as folder:
        rows = (f"case{n},{n + 1},{EXAMPLE.absolute()}\n" for n in range(CASES))
        (cases := Path(folder, "cases.csv")).write_text(
            "name,new_tokens,custom_architectures\n" + "".join(rows)
        )
        config = ["devices=cpu", f"cases={cases}", f"out={folder}", f"store={folder}/store"]
        seconds = timed(*SNAKEMAKE, "-n", "report", "--config", *config)
    print(f"A dry run of {CASES} cases takes {seconds:.1f} s.", flush=True)


def show_size(store):
    size = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
    print(f"  which leaves {size / 1e6:.0f} MB in the store", flush=True)


def cold():
    with tempfile.TemporaryDirectory() as folder:
        faulty = report(f"{folder}/faulty", EXAMPLE.absolute(), cache=f"{folder}/unused")
        usual = generate(folder)
        show("First verdict on a faulty port", faulty, "cold `max generate`", usual)
        show_size(f"{folder}/faulty/store")
        print("transformers alone:", plain := unaided(open_run(f"{folder}/faulty")))
        work = plain["greedy"] + 3 * plain["float32"] + 2 * plain["float64"]
        least = bare_workflow() + stages(f"{folder}/faulty")["preflight"] + work
        show("Least for a first verdict", least, "cold `max generate`", usual)


def first_answer(candidate, cache):
    started = time.perf_counter()
    with (
        patch.dict(os.environ, QUIET | {"MODULAR_CACHE_DIR": cache}),
        serving(candidate, {}, 3600) as url,
        httpx.Client(base_url=f"{url}/v1", trust_env=False, timeout=600) as client,
    ):
        model = client.get("/models").json()["data"][0]["id"]
        request = {"model": model, "prompt": "Hello", "max_tokens": 16}
        client.post("/completions", json=request).raise_for_status()
        return time.perf_counter() - started


def parity():
    with tempfile.TemporaryDirectory() as folder:
        right = report(f"{folder}/right", cache=f"{folder}/cache", expected="parity")
        usual = first_answer(open_run(f"{folder}/right").plan.candidate, f"{folder}/usual")
        show("First `parity`", right, "cold `max serve`", usual)
        show_size(f"{folder}/right/store")
        print("  in serve_check:", parts_of_serve_check(open_run(f"{folder}/right")))


if __name__ == "__main__":
    parts = {"warm": warm, "sheet": sheet, "cold": cold, "parity": parity}
    for name in sys.argv[1:] or parts:
        parts[name]()
