"""Runs config_sweep on MAX's own architectures, from seeded checkpoints.

    python -m benchmarks.config_sweep [ROW ...]

A row is one of `benchmarks/traced.py`. Nothing is compiled, and every stage is stored, so an
interrupted run resumes.
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks.running import run_stages
from benchmarks.traced import settings_of
from maxparity.errors import MaxparityError
from maxparity.sweep.write import write_sweep

ROWS = "llama qwen2 qwen3 qwen3_moe gemma3 mistral gpt_oss olmo2 granite phi3 lfm2 deepseek_v3"
SHOWN = ("ignored", "wrong", "refused")


def check(name, folder):
    """Return the row's cells. The times are of this call, so they leave out what was stored."""
    settings = settings_of(name, folder) | {"out": str(folder / "config_sweep" / name)}
    began, used = time.monotonic(), sum(os.times()[:4])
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
    for name in arguments.names or ROWS.split():
        cells = [name, *check(name, arguments.folder.absolute())]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
