"""Measures the pass rule in bfloat16 and fp8, dense and MoE, with the PyTorch candidate.

    python -m benchmarks.precision [RUNS]

Correct runs differ in rounding and summation order (rounding.py). Each is repeated with one
module's output disturbed by a multiple of that site's noise floor. The checkpoints are tiny.
"""

import os
import random
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.running import run_stages
from benchmarks.sweep import seeded
from maxparity.pipeline.report import write_reports
from maxparity.records.results import Comparison, Local
from maxparity.store.layout import LOCAL
from maxparity.store.tables import read_records

FOLDER = Path("results/benchmark").absolute()
EXPERTS = {
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
MODELS = {"dense": ("llama", {}), "MoE": ("qwen2_moe", EXPERTS)}
FLOORS = 3
FAULT = """
def patch(model, correct=patch):
    correct(model)

    def disturb(module, args, out):
        rows = out[0] if isinstance(out, tuple) else out
        noise = torch.randn(rows.shape[-1], generator=torch.Generator().manual_seed(0))
        rows += ({size} * rows.float().norm(dim=-1, keepdim=True) * noise / noise.norm()).to(rows)

    model.base_model.get_submodule({site!r}).register_forward_hook(disturb)
"""


@patch("maxparity.plan.candidate.memory_bytes", lambda: 0)  # or its limits would be float32's
def measure(kind, encoding, seed):
    model_type, changes = MODELS[kind]
    model = str(seeded(FOLDER / "precision" / kind, model_type, small_vocabulary=True, **changes))
    correct, faulty = Path(__file__).with_name("rounding.py"), FOLDER / "precision/faulty.py"
    os.environ["ROUNDING_SEED"] = str(seed)
    settings = {"model": model, "control_model": model, "candidate_backend": "torch"}
    settings |= {"encoding": encoding, "devices": "cpu", "max_args": {"max_length": 320}}
    settings |= {"out": str(FOLDER / "precision/out"), "store": str(FOLDER / "store")}
    sound = run_stages(settings | {"candidate_patch": str(correct)})
    local = read_records(sound.entry("compare").path / LOCAL, Local)
    # The floor of the median token, from the median limit.
    row = random.Random(seed).choice(
        [r for r in local if not r.glue and r.tap.endswith(":out") and "layers" in r.tap]
    )
    size = FLOORS * row.visible * row.floor / row.limit
    faulty.write_text(correct.read_text() + FAULT.format(size=size, site=row.site))
    route = run_stages(settings | {"candidate_patch": str(faulty)}, until="compare")
    sites = {fault.site for fault in route.result("compare", Comparison).faults}
    verdict = write_reports(sound)[0].verdict
    print(kind, encoding, seed, verdict, row.site, f"{size:.2g}", sites, file=sys.stderr)
    return verdict, sites == {row.site}, max(r.error / r.limit for r in local)


def main(runs=52):
    print(
        "| Model | Encoding | Correct runs | Verdicts | Highest share of a limit | Faults located |"
    )
    groups = [(kind, encoding) for kind in MODELS for encoding in ("bfloat16", "fp8")]
    for first, group in enumerate(groups):
        results = [measure(*group, seed) for seed in range(first, runs, len(groups))]
        verdicts, located, shares = zip(*results, strict=True)
        counts = ", ".join(f"{count} {name}" for name, count in Counter(verdicts).items())
        cells = [
            *group,
            len(results),
            counts,
            f"{max(shares):.2f}",
            f"{sum(located)} of {len(located)}",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
