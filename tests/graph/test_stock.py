"""Ops that run on GPUs only, tested through MAX's own architectures against transformers."""

import numpy as np
import pytest

from benchmarks.traced import settings_of
from maxparity.candidate.compiled.one_op import worst_error
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.distinct_ops import distinct_ops
from maxparity.candidate.traced.first_blocks import first_blocks
from maxparity.candidate.traced.runner import load_traced
from maxparity.candidate.traced.spelling import as_bits
from maxparity.compare.measure.metrics import relative_error
from maxparity.graph.evaluator import Pass
from maxparity.graph.ops.table import TABLE, evidence_of
from maxparity.kernels.recording import record
from maxparity.kernels.trial import Trial
from maxparity.patching import Patches
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.records.taps import LOGITS
from maxparity.reference.load.hooks import to_numpy
from maxparity.reference.runner import ReferenceModel

EXACT = """
    llama_float32_checkpoint+tp llama+dp gemma3+tp mistral qwen3_moe qwen3_moe+tp gpt_oss olmo3
    deepseek_v3+tp_ep deepseek_v3+v3+dp_ep deepseek_v3+allreduce_ep hy_v3+tp_ep qwen3_5 mamba+cpu
    qwen3_5+b200 nemotron_h gemma4 qwen3_vl qwen2_5_vl gemma3_multimodal+v3 mistral3
    llama+gptq llama+gptq_ordered gpt_oss+mxfp4""".split()  # noqa: SIM905
QUANTISED = """
    llama+fp8_static+mi300x llama+nvfp4+b200 llama4+fp8_rows_mlp deepseek_v3+fp8+dp_ep
    minimax_m2+fp8+tp_ep minimax_m2+nvfp4+tp+b200 deepseek_v3+nvfp4_latent+tp_ep+b200
    glm_moe_dsa_sparse+fp8 glm_moe_dsa_stepped+fp8 glm_moe_dsa+fp8+tp_ep""".split()  # noqa: SIM905
IDS = np.random.default_rng(0).integers(3, 300, 150).tolist()  # past a page and a window
STEPS = 3


def reference_logits(reference, precision):
    found = {}
    reference.run(IDS, precision, {}, lambda tap, rows: found.update({tap: to_numpy(rows)}))
    return found[LOGITS]


def last_logits(model):
    """Step through the last tokens, after a prompt of the others."""
    handle, rows = model.open(IDS[:-STEPS]), []
    for token in [*IDS[-STEPS:], 0]:
        rows.append(model.forward([handle]).logits[0])
        model.advance(handle, token)
    model.close(handle)
    return np.stack(rows[1:])


class EvaluatingHost:
    """It stands in for the kernel with what the evaluator gave, in float32 and on a whole cache."""

    def __init__(self, results):
        self.results = results

    def call(self, _function, op, shared, values, limits, **_):
        limits = {name: limits[name] for name in self.results}
        return worst_error(self.results, dict(np.load(shared)) | values, limits, op)

    def close(self):
        pass


def off_their_oracle(model, folder):
    """For each op that gives results, whether they miss the oracle's on a recorded case."""
    kernels = [own for own in distinct_ops(model.tracer) if own.kernel.is_comparable]
    batch, gave = ((5, 1), (130, 1)), {}

    def hold(run, op, results):
        held(run, op, results)
        if any(op is own.op for own in kernels):
            kinds = (run.types[value].dtype for value in op.results)
            given = map(as_bits, map(run.read, op.results), kinds)
            gave[op] = {f"out{at}": x for at, x in enumerate(given)}

    with Patches() as patches, first_blocks(model, with_head=True):
        held = patches.set(Pass, "hold", hold)
        cases = record(model, batch, kernels)
    return [
        (own.kernel.op, failure)
        for own in kernels
        if own.op in cases and gave[own.op]
        for trial in [Trial(own, lambda: None, EvaluatingHost(gave[own.op]), folder)]
        for failure in trial.outcomes(batch, cases[own.op], "plain")
    ]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each run, each token's error in several ways of computing it, and the ops' evidence."""
    folder, found = tmp_path_factory.mktemp("stock"), {}
    for run in EXACT + QUANTISED:
        plan = resolve(parse_config(settings_of(run, folder)))
        reference = ReferenceModel(plan.reference)
        expected = reference_logits(reference, "float32")
        with load_traced(plan.candidate, DUMPED, folder, is_verified=True) as model:
            logits = {"exact": model.prefill(IDS), "stepped": last_logits(model)}
            model.state.exact = False
            logits["declared"] = model.prefill(IDS)
            logits["noise"] = reference_logits(reference, plan.candidate.arithmetic)
            graphs = [program.graph for program, _ in model.tracer.programs if program.has_run]
            found[run] = {
                "evidence": {(op.kind, evidence_of(op, g)) for g in graphs for op in g.body.walk()},
                "unknown": model.unknown_kinds,
                "kernels": off_their_oracle(model, folder),
            } | {
                way: relative_error(rows[:, : expected.shape[1]], expected[-len(rows) :])
                for way, rows in logits.items()
            }
    return found


@pytest.mark.parametrize("run", EXACT + QUANTISED)
def test_every_tokens_logits_are_transformers_exactly_and_rounded_as_declared(outcomes, run):
    found = outcomes[run]
    assert (len(found["exact"]), found["unknown"]) == (len(IDS), [])
    assert max(found["exact"].max(), found["stepped"].max()) < 3e-5
    assert "cpu" in run or run in QUANTISED or 1e-3 < np.median(found["declared"]) < 5e-2


@pytest.mark.parametrize("run", QUANTISED)
def test_a_quantised_graph_is_as_near_its_dequantised_weights_as_the_emulation(outcomes, run):
    found, floor = outcomes[run], np.median(outcomes[run]["noise"])
    assert (len(found["declared"]), found["unknown"]) == (len(IDS), [])
    assert floor / 2 < np.median(found["declared"]) < 1.5 * floor


@pytest.mark.parametrize("run", [run for run in EXACT + QUANTISED if "mamba" not in run])
def test_the_oracle_gives_in_float64_what_the_evaluator_gave(outcomes, run):
    kernels = outcomes[run]["kernels"]
    assert len(kernels) >= 4
    assert [(op, failure) for op, failure in kernels if failure] == []


def test_every_op_that_claims_a_stock_architecture_as_evidence_is_in_one(outcomes):
    tested = {kind for found in outcomes.values() for kind, _ in found["evidence"]}
    claimed = {kind for kind, definition in TABLE.items() if definition.evidence == "stock"}
    claimed |= {"distributed.allreduce.sum", "distributed.allgather", "ep.fused_silu"}
    claimed |= {"distributed.reducescatter.sum"}
    claimed |= {"kda_chunk"}
    assert claimed - tested == set()


def test_every_op_that_a_stock_architecture_runs_has_that_as_evidence_or_better(outcomes):
    pairs = {pair for found in outcomes.values() for pair in found["evidence"]}
    assert {
        kind for kind, _ in pairs if TABLE.get(kind) and TABLE[kind].evidence == "read"
    } == set()
