"""Runs on a host with a GPU. It needs no network once the default model is cached, and resumes.

    python -m benchmarks.gpu workflow [RUN ...]
    python -m benchmarks.gpu kernels [ROW ...]

A run is one of RUNS, or a row of benchmarks/traced.py. With `+cpu`, a row is rehearsed on a CPU.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu import cases
from benchmarks.traced import settings_of
from maxparity.api import open_run

PLANTED = {"custom_architectures": "examples/wrong_activation", "compile": "always"}
# A target, a row or else the default model, and further settings.
RUNS = {
    "llama": ("report", "llama", {}),
    "qwen3": ("report", "qwen3", {}),
    "planted": ("report", "llama", PLANTED),
    "default": ("report", None, {}),
    "noise": ("report", None, {"compile": "always"}),
    "profile": ("profile", None, {}),
}
ROWS = """qwen3_moe gpt_oss gemma3 deepseek_v3_for_gpu qwen3_5 qwen3_moe+fp8 llama+fp8_rows
    deepseek_v3_for_gpu+fp8"""
LONG = {"max_length": 2304}


def _run(command, log):
    with log.open("w") as file:
        return subprocess.run(command, stdout=file, stderr=subprocess.STDOUT).returncode


def _settings(name, folder):
    target, row, more = RUNS.get(name, ("report", name, {}))
    settings = {"devices": "gpu", "store": str(folder / "store")}
    if row:
        control = settings_of("llama", folder)["model"]
        settings = settings_of(row, folder) | {"check_text": False, "control_model": control}
    return target, settings | {"compile": "auto", "out": str(folder / "runs" / name)} | more


def workflow(name, target, settings):
    (out := Path(settings["out"])).mkdir(parents=True, exist_ok=True)
    (out / "settings.json").write_text(json.dumps(settings))
    command = ["snakemake", "--cores", "1", target, "--configfile", out / "settings.json"]
    start = time.monotonic()
    if status := _run(command, out / "snakemake.log"):
        return [name, f"exit status {status}", "", "", ""]
    verdict = json.loads((out / "verdict.json").read_text())
    seconds = f"{time.monotonic() - start:.0f}"
    return [name, verdict["verdict"], seconds, _shares_of_limits(out), verdict["summary"]]


def _shares_of_limits(out):
    """Say how near a model that was compiled with taps came to its limits."""
    if (run := open_run(out)).runner != "compiled":
        return ""
    tables = (run.metrics(name).to_pylist() for name in ("local", "accumulated"))
    shares = (max(row["error"] / row["limit"] for row in rows if row["limit"]) for rows in tables)
    return ", ".join(f"{share:.2f}" for share in shares)


def record(row, settings, folder):
    if not (done := folder / f"{row}.recorded").exists():
        command = [sys.executable, "-m", "benchmarks.gpu.recording", json.dumps(settings)]
        if not _run([*command, folder / row], folder / f"{row}.log"):
            done.touch()
    return sorted(path.parent for path in (folder / row).glob("*/op.json"))


def kernel(folder):
    if not (status := folder / "status").exists():
        command = [sys.executable, "-m", "benchmarks.gpu.kernel", folder]
        status.write_text(str(_run(command, folder / "kernel.log")))
    log, limit = (
        folder / "errors.jsonl",
        cases.limit_of(json.loads((folder / "op.json").read_text())),
    )
    rows = list(map(json.loads, log.read_text().splitlines())) if log.exists() else []
    cells = [f"{folder.parent.name} {folder.name}", str(len(rows))]
    for way in ("plain", "again", "outliers", "poisoned"):
        wrong = [row["case"] for row in rows if row["errors"][way] > limit]
        worst = max((row["errors"][way] for row in rows), default=0)
        cells.append(f"{worst:.0e}" + (f" in {len(wrong)}: {' '.join(wrong[:9])}" if wrong else ""))
    if status.read_text() != "0":
        cells.append((folder / "kernel.log").read_text().strip()[-300:].replace("\n", " "))
    return cells


def _print(rows):
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["workflow", "kernels"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("results/gpu"))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        if arguments.step == "workflow":
            runs = [(name, *_settings(name, folder)) for name in arguments.names or RUNS]
            print("| Run | Verdict | Seconds | Shares of the limits | Summary |")
            _print(pool.map(lambda run: workflow(*run), runs))
            return
        (recorded := folder / "kernels").mkdir(parents=True, exist_ok=True)
        rows = {
            row: settings_of(row, recorded, max_position_embeddings=4096) | {"max_args": LONG}
            for row in arguments.names or ROWS.split()
        }
        found = pool.map(lambda row: record(row, rows[row], recorded), rows)
        distinct = {path.name: path for paths in reversed(list(found)) for path in paths}
        print("| Op | Cases | Plain | Again | Outliers | Poisoned |")
        _print(
            pool.map(kernel, sorted(distinct.values(), key=lambda path: path.name, reverse=True))
        )


if __name__ == "__main__":
    main()
