"""Mistakes at a module's output: scales, softcaps and biases."""

from collections.abc import Iterator
from functools import partial

import torch

from maxparity.diagnose.catalogue.mistake import Mistake, Parameter, Subject, Trial

_SCALES = {
    "embedding": ("embedding_multiplier", "the embeddings"),
    "head": ("logit_scale", "the logits"),
    "other": ("output_scale", "this module's output"),
}


def mistakes(subject: Subject) -> Iterator[Mistake]:
    cause, what = _SCALES[subject.role]
    yield Mistake(
        cause,
        f"multiplies {what} by {{value}}",
        f"by {subject.scale:g}",
        f"Scale {what} as the reference does.",
        lambda trial, value: setattr(trial, "scale", value),
        Parameter("scale", subject.scale, 1e-4, 1e4),
    )
    if subject.role == "head":
        yield from _softcaps(subject.softcap)
    biases = [name for name, _ in subject.module.named_parameters() if name.endswith("bias")]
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


def _softcaps(softcap: float | None) -> Iterator[Mistake]:
    instead = f"at {softcap:g}" if softcap else "does not"
    fix = f"Apply {softcap:g} * tanh(logits / {softcap:g})." if softcap else "Remove the softcap."
    yield Mistake(
        "logit_softcap",
        "softcaps the logits at {value}",
        instead,
        fix,
        lambda trial, value: setattr(trial, "softcap", value),
        Parameter("final_logit_softcapping", softcap, 1, 2e3),
    )
    if softcap:
        yield Mistake(
            "logit_softcap",
            "does not softcap the logits",
            f"does, {instead}",
            fix,
            lambda trial, _: setattr(trial, "softcap", None),
        )


def _zero(names: tuple[str, ...], trial: Trial, _: float) -> None:
    for name in names:
        trial.set_weight(name, torch.zeros_like(trial.module.get_parameter(name)))
