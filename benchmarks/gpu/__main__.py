"""Runs on a host with a GPU. It needs no network once the default model is cached, and resumes.

    python -m benchmarks.gpu workflow [RUN ...]
    python -m benchmarks.gpu kernels [ROW ...]

A run is one of RUNS, or a row of benchmarks/traced.py. With `+cpu`, a row is rehearsed on a CPU.
"""

import argparse
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
ROWS = """qwen3_moe gpt_oss gemma3 deepseek_v3 qwen3_5 qwen3_moe+fp8 llama+fp8_rows
    deepseek_v3+fp8"""


def _snakemake(target, settings):
    (out := Path(settings["out"])).mkdir(parents=True, exist_ok=True)
    (out / "settings.json").write_text(json.dumps(settings))
    command = ["snakemake", "--cores", "1", target, "--configfile", out / "settings.json"]
    with (out / "snakemake.log").open("w") as file:
        return subprocess.run(command, stdout=file, stderr=subprocess.STDOUT).returncode


def _settings(name, folder):
    target, row, more = RUNS.get(name, ("report", name, {}))
    settings = {"devices": "gpu", "store": str(folder / "store")}
    if row:
        control = settings_of("llama", folder)["model"]
        settings = settings_of(row, folder) | {"check_text": False, "control_model": control}
        settings["waive"].remove("kernels")
    return target, settings | {"compile": "auto", "out": str(folder / "runs" / name)} | more


def workflow(name, target, settings):
    out, start = Path(settings["out"]), time.monotonic()
    if status := _snakemake(target, settings):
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


def kernels(row, folder):
    settings = settings_of(row, folder, max_position_embeddings=4096)
    out = Path(settings["out"])
    _snakemake("check_kernels", settings)
    if not (out / "kernels.json").exists():
        return [[row, "", "", "", f"see {out / 'snakemake.log'}"]]
    ops = json.loads((out / "kernels.json").read_text())["ops"]
    return [[row, op["op"], op["result"], str(op["cases"]), op["detail"]] for op in ops]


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
        print("| Row | Op | Result | Cases | Detail |")
        for rows in pool.map(lambda row: kernels(row, folder), arguments.names or ROWS.split()):
            _print(rows)


if __name__ == "__main__":
    main()
