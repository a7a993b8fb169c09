"""Measures how near correct runs of the default model come to the pass rule's limits.

    python -m benchmarks.calibrate bfloat16:0 bfloat16:sdpa float32:max

Each argument is an encoding and a candidate: a seed for rounding.py, an attention back end, or max.
"""

import os
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks.running import run_stages
from maxparity.records.results import Accumulated, Local
from maxparity.store.layout import ACCUMULATED, LOCAL
from maxparity.store.tables import read_records

CALIBRATION = ["float32:max", "bfloat16:sdpa", "bfloat16:0", "bfloat16:1", "bfloat16:5"]
HELD_OUT = ["float32:sdpa", "float32:0", "bfloat16:2", "bfloat16:3", "bfloat16:4", "bfloat16:7"]


@patch("maxparity.plan.candidate.memory_bytes", lambda: 0)  # or its limits would be float32's
def measure(encoding, candidate):
    settings = {"encoding": encoding, "devices": "cpu", "out": "results/calibrate"}
    if candidate.isdigit():
        os.environ["ROUNDING_SEED"] = candidate
        settings["candidate_patch"] = str(Path(__file__).with_name("rounding.py"))
    elif candidate != "max":
        settings["candidate_attention"] = candidate
    is_max = candidate == "max"
    settings |= {"compile": "always"} if is_max else {"candidate_backend": "torch"}
    stage = "compare_compiled" if is_max else "compare"
    entry = run_stages(settings, until=stage).entry(stage).path
    local = read_records(entry / LOCAL, Local)
    total = read_records(entry / ACCUMULATED, Accumulated)
    shares = [f"{max(row.error / row.limit for row in rows):.2f}" for rows in (local, total)]
    seen = [f"{max(getattr(row, name) for row in local):.0e}" for name in ("visible", "widest")]
    return [encoding, candidate, *shares, *seen]


if __name__ == "__main__":
    print("| Encoding | Candidate | Local | Accumulated | Seen on most tokens | Seen on one |")
    for run in sys.argv[1:] or CALIBRATION + HELD_OUT:
        print(f"| {' | '.join(measure(*run.split(':')))} |", flush=True)
