"""Runs config_sweep on MAX's own architectures, from seeded checkpoints.

    python -m benchmarks.config_sweep [NAME ...]

Nothing is compiled, and every stage is stored, so an interrupted run resumes.
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks import sweep, traced
from maxparity.errors import MaxparityError
from maxparity.report.sweep import write_sweep
from maxparity.workflow.direct import run_stages

ON_A_CPU = ("olmo2", "olmo", "granite", "phi3", "lfm2")
ON_A_GPU = ("llama", "qwen2", "qwen3", "qwen3_moe", "gemma3", "mistral", "gpt_oss_truncated")
SHOWN = ("ignored", "wrong", "refused")


def settings_of(name, folder):
    home = folder / "config_sweep" / name
    if name in traced.MODELS:
        return traced.settings_of(name, "gpu", folder) | {"out": str(home)}
    model_type, changes = sweep.ARCHITECTURES[name]
    model = sweep.seeded(home / "model", model_type, True, **changes)
    options = {"prefer_module_v3": True} if name.endswith("modulev3") else {}
    return {"model": str(model), "out": str(home), "store": str(folder / "store")} | {
        "max_args": options
    }


def check(name, folder):
    """Return the row's cells. The times are of this call, so they leave out what was stored."""
    settings, began, used = settings_of(name, folder), time.monotonic(), sum(os.times()[:4])
    try:
        found, _ = write_sweep(run_stages(settings, target="config_sweep"))
    except MaxparityError as error:
        return [f"cannot run: {' '.join(str(error).split())[:200]}"]
    named = [", ".join(key.key for key in found.keys if key.result == kind) for kind in SHOWN]
    followed = sum(key.result == "followed" for key in found.keys)
    seconds = f"{time.monotonic() - began:.0f} s ({sum(os.times()[:4]) - used:.0f} s)"
    return [followed, *named, ", ".join(gap.check for gap in found.not_checked), seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=Path("results/benchmark"))
    arguments = parser.parse_args()
    print("| Architecture | Followed | Ignored | Wrong | Refused | Not checked | Time (CPU) |")
    for name in arguments.names or (*ON_A_CPU, *ON_A_GPU):
        cells = [name, *check(name, arguments.folder.absolute())]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
