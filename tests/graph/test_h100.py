"""The oracle of check_kernels against what an H100's kernels gave.

A folder has the op, with the evaluator's attributes as `plain`, and its weights. A case holds
`in0`, ... and the shapes of the results, and its answer what the kernel gave.
"""

import gzip
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from maxparity.candidate.compiled.one_op import worst_error
from maxparity.graph.data import Op, ValueType
from maxparity.graph.dims import Dims
from maxparity.graph.ops.table import TABLE
from maxparity.kernels.oracle import expected, limits_of

FOLDER = Path(__file__).with_name("h100")
WRONG = FOLDER / "mo.mla.graph.prefill.decode.paged.fp8" / "0+5.case"
RIGHT = sorted(set(FOLDER.glob("*/*.case")) - {WRONG})


def load(path):
    return safetensors.torch.load(gzip.decompress(path.read_bytes()))


def cleaned(x):
    """The kernel got zeros where nothing had written."""
    return x.double().nan_to_num(0, torch.inf, -torch.inf) if x.is_floating_point() else x.long()


def both_sides(path):
    """Return the kernel's answer, the oracle's, and the worst error between them."""
    spelt = json.loads(path.with_name("op.json").read_text())
    case, count = load(path) | load(path.with_name("fixed.gz")), len(spelt["operands"])
    kinds = spelt["operands"] + spelt["results"]
    types = [ValueType(k["dtype"], Dims(), k["device"], k["is_buffer"]) for k in kinds]
    op = Op(spelt["kind"], tuple(range(count)), tuple(range(count, len(kinds))), spelt["plain"])
    shapes = [case[f"shape{at}"].tolist() for at in range(len(op.results))]
    oracle = expected(op, types, [cleaned(case[f"in{at}"]) for at in op.operands], shapes)
    sides = [
        {name: x.double().numpy() for name, x in side.items()}
        for side in (load(path.with_suffix(".answer")), oracle)
    ]
    return *sides, worst_error(*sides, limits_of(op, types), spelt)


@pytest.mark.parametrize("path", RIGHT, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_the_oracle_computes_what_the_kernel_gave(path):
    _, oracle, error = both_sides(path)
    assert all((x == x).any() for x in oracle.values())
    assert not error.is_wrong


def test_the_grouped_routers_weights_have_the_kernels_bits():
    for path in (FOLDER / "mo.moe.router.group.limited").glob("*.case"):
        assert both_sides(path)[2].size == 0


def test_maxs_latent_attention_is_wrong_on_a_prompt_of_five_tokens():
    assert both_sides(WRONG)[2].size > 0.5


def test_every_op_that_claims_a_gpu_as_evidence_has_a_recording():
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "gpu"}
    assert {"ep.fused_silu", *claimed} <= {path.parent.name for path in RIGHT}
