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
    # A module may scale its own output, so only the ratio of the two sides is known.
    scale = suspect.cite(suspect.scale, "logit|multiplier")
    known = f" The reference multiplies its head's output by {scale}." if suspect.scale != 1 else ""
    yield Mistake(
        cause,
        f"makes {what} {{ratio}} times as large as the reference does",
        "",
        f"Look for a factor of {{ratio}} that the port adds, or its inverse that it lacks.{known}",
        lambda mutant, value: setattr(mutant, "scale", value),
        Parameter("scale", suspect.scale, 1e-4, 1e4),
    )
    if suspect.is_head:
        yield from _softcaps(suspect)
    named = (name for name, _ in suspect.module.named_parameters() if name.endswith("bias"))
    biases = [name for name in named if name not in suspect.selection_biases]
    inputs = [name for name in biases if name.split(".")[0] in ("q_proj", "k_proj", "v_proj")]
    for names in dict.fromkeys([tuple(biases), tuple(inputs), *((name,) for name in biases)]):
        if names:
            yield Mistake(
                "bias_dropped",
                f"does not add {', '.join(names)}",
                "does",
                f"Add {', '.join(names)} where the reference does.",
                partial(_zero, names),
            )


def _softcaps(suspect: Suspect) -> Iterator[Mistake]:
    cap, fix = suspect.softcap, "Remove the softcap."
    if cap:
        fix = f"Take c * tanh(logits / c) last, with c = {suspect.cite(cap, 'final.*cap')}."
    return capping(
        "logit_softcap",
        "softcap",
        "the logits",
        fix,
        lambda mutant, value: setattr(mutant, "softcap", value),
        Parameter("final_logit_softcapping", cap, 1, 2e3),
    )


def _zero(names: tuple[str, ...], mutant: Mutant, _: float) -> None:
    for name in names:
        mutant.set_weight(name, torch.zeros_like(mutant.module.get_parameter(name)))


def overflows(suspect: Suspect) -> Iterator[Mistake]:
    narrow: list[Precision] = [suspect.arithmetic, "float16"]
    for precision in dict.fromkeys(narrow):
        fix = "Rescale this module's values, or reorder its steps, so that they stay in range."
        if precision == "float16":  # the others have the range of float32
            fix = "Run this module in bfloat16 or float32, or rescale its values."
        yield Mistake(
            "overflow",
            f"overflows {precision}",
            f"stays finite in {higher(suspect.arithmetic)}",
            fix,
            lambda *_: None,
            precision=precision,
        )
