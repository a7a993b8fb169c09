"""Ops that run on GPUs only, tested through MAX's own architectures against transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks.traced import settings_of
from maxparity.compare.metrics import relative_error
from maxparity.graph.ops.table import TABLE, evidence_of
from maxparity.plan.config import parse_config
from maxparity.plan.resolve import resolve
from maxparity.runners.options import DUMPED
from maxparity.runners.traced.evaluated import load_traced

pytestmark = pytest.mark.slow
RUNS = [
    ("llama_float32_checkpoint", "gpu:0,1"),
    ("gemma3", "gpu:0,1"),
    ("mistral", "gpu"),
    ("qwen3_moe", "gpu"),
    ("qwen3_moe", "gpu:0,1"),
    ("gpt_oss_truncated", "gpu"),
    ("olmo3_unscaled", "gpu"),
]
IDS = np.random.default_rng(0).integers(3, 300, 150).tolist()  # past a page and a window


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each run, the worst error of the exact and the declared logits, and the ops' evidence."""
    folder, found = tmp_path_factory.mktemp("stock"), {}
    for run in RUNS:
        settings = settings_of(*run, folder)
        reference = AutoModelForCausalLM.from_pretrained(
            settings["model"], dtype=torch.float32, attn_implementation="eager"
        )
        expected = reference(torch.tensor([IDS])).logits[0].detach().numpy()
        with load_traced(resolve(parse_config(settings)).candidate, DUMPED, folder) as model:
            errors = []
            for model.state.exact in (True, False):
                errors.append(relative_error(model.prefill(IDS), expected))
            graphs = [program.graph for program, _ in model.tracer.programs if program.has_run]
            evidence = {(op.kind, evidence_of(op, g)) for g in graphs for op in g.body.walk()}
            found[run] = *errors, evidence, model.unknown_kinds
    return found


@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_every_tokens_logits_are_transformers_exactly_and_rounded_as_declared(outcomes, run):
    exact, declared, _, unknown = outcomes[run]
    assert (len(exact), unknown) == (len(IDS), [])
    assert exact.max() < 3e-5
    assert 1e-3 < np.median(declared) < 5e-2


def test_every_op_that_claims_a_stock_architecture_as_evidence_is_in_one(outcomes):
    tested = {kind for found in outcomes.values() for kind, _ in found[2]}
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "stock"}
    claimed |= {"distributed.allreduce.sum", "distributed.allgather", "ep.fused_silu"}
    assert claimed - tested == set()
