"""Loads an encoder, traced or running, and checks all that follows its layers."""

from typing import cast

from maxparity.candidate.interface import Encoder
from maxparity.candidate.opening import open_runner
from maxparity.candidate.options import batched
from maxparity.records.base import Arithmetic
from maxparity.records.evidence.embeddings import WrongEmbedding
from maxparity.records.evidence.serving import Serving, ServingResult
from maxparity.serving.embeddings import Embeddings, longest_text, text_ids
from maxparity.serving.inputs import ServingInputs
from maxparity.store.checkpoints.sentence_files import read_recipe


def check_encoder(inputs: ServingInputs) -> ServingResult:
    options = {"max_batch_size": batched(inputs.plan.candidate)["max_batch_size"]}
    if inputs.runner == "traced":
        return _check_traced(inputs, options)
    with open_runner(inputs.runner, inputs.plan.candidate, options, inputs.widened) as model:
        result = _embed(inputs, cast(Encoder, model))
    # What the traced graph got right and the compiled model does not is the compiler's.
    if inputs.plan.traces and any(fault.topic == "pooling" for fault in result.faults):
        return result.amended(WrongEmbedding, lambda _: {"is_of_the_compiler": True})
    return result


def embeddings_of(inputs: ServingInputs, limits: Arithmetic) -> Embeddings:
    recipe = read_recipe(inputs.plan.reference.model.path)
    return Embeddings(inputs.sides(limits), inputs.probes, recipe)


def _check_traced(inputs: ServingInputs, options: dict[str, int]) -> ServingResult:
    from maxparity.candidate.traced.runner import load_traced

    with load_traced(inputs.plan.candidate, options, inputs.widened, is_verified=True) as model:
        result = _embed(inputs, cast(Encoder, model))
        if unknown := model.unknown_kinds:
            result = ServingResult.of("pooling", "unreached", Serving.UNKNOWN_OPS.of(ops=unknown))
        if "tokenizer" not in inputs.plan.waived:
            limit = read_recipe(inputs.plan.reference.model.path).most_tokens
            result += text_ids(inputs.probes, model.tokenizer.ids_or_error, limit)
    return result


def _embed(inputs: ServingInputs, runner: Encoder) -> ServingResult:
    judge, model = embeddings_of(inputs, inputs.sharpest), inputs.plan.reference.model
    alone = {probe.name: runner.embed([probe.ids])[0] for probe in judge.probes}
    asked = inputs.plan.candidate.max_args.get("max_length")
    limits = filter(None, (read_recipe(model.path).most_tokens, asked, model.max_positions))
    result = judge.pooling(alone) + longest_text(inputs.probes, list(map(int, limits)))
    if "batches" not in inputs.plan.waived:
        result += judge.mixed_batch(runner, alone)
    return result
