"""The evaluator against what an H100's kernels gave, as `python -m benchmarks.gpu` recorded it."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.gpu import cases
from maxparity.graph.ops.table import TABLE

FOLDER = Path(__file__).with_name("h100")
WRONG = FOLDER / "mo.mla.graph.prefill.decode.paged.fp8" / "0+5.case"
RIGHT = sorted(set(FOLDER.glob("*/*.case")) - {WRONG})


def both_sides(path):
    op = json.loads(path.with_name("op.json").read_text())
    case = cases.cleaned(cases.load(path) | cases.load(path.with_name("fixed.gz")))
    return op, cases.load(path.with_suffix(".answer")), cases.evaluated(op, case)


@pytest.mark.parametrize("path", RIGHT, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_the_evaluator_computes_what_the_kernel_gave(path):
    op, answer, evaluated = both_sides(path)
    assert all(x.double().isfinite().any() for x in evaluated.values())
    assert cases.error_of(answer, evaluated) <= cases.limit_of(op)


def test_the_grouped_routers_weights_have_the_kernels_bits():
    for path in (FOLDER / "mo.moe.router.group.limited").glob("*.case"):
        _, answer, evaluated = both_sides(path)
        assert torch.equal(answer["out1"].float(), evaluated["out1"])


def test_maxs_latent_attention_is_wrong_on_a_prompt_of_five_tokens():
    _, answer, evaluated = both_sides(WRONG)
    assert cases.error_of(answer, evaluated) > 0.5


def test_every_op_that_claims_a_gpu_as_evidence_has_a_recording():
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "gpu"}
    assert {"ep.fused_silu", *claimed} <= {path.parent.name for path in RIGHT}
