"""Mistakes at a module's output: scales, softcaps, biases and overflows."""

from collections.abc import Iterator
from functools import partial

import torch

from maxparity.diagnose.catalogue.mistake import Mistake, Mutant, Parameter, Suspect, capping
from maxparity.reference.noise.arithmetic import Precision, higher


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    if suspect.is_head:
        cause, what = "logit_scale", "the logits"
    elif isinstance(suspect.module, torch.nn.Embedding):
        cause, what = "embedding_multiplier", "the embeddings"
    else:
        cause, what = "output_scale", "this module's output"
    yield Mistake(
        cause,
        f"multiplies {what} by {{value}}",
        f"by {suspect.scale:g}",
        f"Scale {what} as the reference does.",
        lambda mutant, value: setattr(mutant, "scale", value),
        Parameter("scale", suspect.scale, 1e-4, 1e4),
    )
    if suspect.is_head:
        yield from _softcaps(suspect.softcap)
    biases = [name for name, _ in suspect.module.named_parameters() if name.endswith("bias")]
    inputs = [name for name in biases if name.split(".")[0] in ("q_proj", "k_proj", "v_proj")]
    for names in dict.fromkeys([tuple(biases), tuple(inputs), *((name,) for name in biases)]):
        if names:
            yield Mistake(
                "bias_dropped",
                f"does not add {', '.join(names)}",
                "does",
                "Build the layer with its bias, and load it.",
                partial(_zero, names),
            )


def _softcaps(cap: float | None) -> Iterator[Mistake]:
    return capping(
        "logit_softcap",
        "softcap",
        "the logits",
        f"Apply {cap:g} * tanh(logits / {cap:g})." if cap else "Remove the softcap.",
        lambda mutant, value: setattr(mutant, "softcap", value),
        Parameter("final_logit_softcapping", cap, 1, 2e3),
    )


def _zero(names: tuple[str, ...], mutant: Mutant, _: float) -> None:
    for name in names:
        mutant.set_weight(name, torch.zeros_like(mutant.module.get_parameter(name)))


def overflows(suspect: Suspect) -> Iterator[Mistake]:
    narrow: list[Precision] = [suspect.arithmetic, "float16"]
    for precision in dict.fromkeys(narrow):
        yield Mistake(
            "overflow",
            f"overflows {precision}",
            f"stays finite in {higher(suspect.arithmetic)}",
            "Run this module in bfloat16 or float32, or rescale its values.",
            lambda *_: None,
            precision=precision,
        )
