"""Mistakes in an attention's scores, heads and mask."""

import math
from collections.abc import Iterator

import torch

from maxparity.diagnose.catalogue.attention_style import AttentionStyle
from maxparity.diagnose.catalogue.mistake import (
    Mistake,
    Mutant,
    Parameter,
    Suspect,
    capping,
    fitting,
    setting,
)

_MASKS = {
    -math.inf: "lets each token see all later ones",
    -1: "lets each token see the next one",
    1: "hides each token from itself",
}


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    style = suspect.attention
    if style is None:
        return
    yield Mistake(
        "attention_scale",
        "in effect scales the attention scores by {value}",
        f"by {style.scale:.7g}",
        _scale_advice(suspect, style),
        fitting("scale"),
        Parameter("scale", style.scale, 1e-4, 100),
    )
    if style.grouped:
        yield Mistake(
            "gqa_order",
            "gives query heads their KV heads in turn (0, 1, ..., 0, 1, ...)",
            "in runs (0, 0, ..., 1, 1, ...)",
            "Repeat each KV head in place, instead of tiling all of them.",
            setting("tiled_heads", True),
        )
    for nearest, does in _MASKS.items():
        fix = "Let each token see itself, and no later one."
        yield Mistake("causal_mask", does, "is causal", fix, setting("nearest", nearest))
    yield from _windows(suspect, style.window)
    yield from _sinks(style)
    yield Mistake(
        "qkv_clip",
        "clips the weights of the query, key and value projections at {value}",
        "does not",
        "Leave the weights unclipped. The clipping in max.nn's attention is of the weights, and "
        "not of the projections' outputs.",
        _clip_weights,
        Parameter("clip_qkv", None, 0.01, 100),
    )
    yield from _caps(suspect, style.softcap)


def _scale_advice(suspect: Suspect, style: AttentionStyle) -> str:
    """No replay tells the attention's own scale from a factor on its queries or keys."""
    assert style.scale is not None
    own = f"The reference multiplies q @ k by {suspect.cite(style.scale, 'scal|multiplier')}"
    if style.speeds is not None and style.magnitude != 1:
        own += f", after RoPE has multiplied each of q and k by {style.magnitude:.6g}"
    elif style.speeds is not None:
        own += ", and its RoPE has no attention factor"
    return (
        f"The scores are {{ratio}} times the reference's. {own}. The difference may be in the "
        "scale, in a factor on q or k, or in a factor of {root} on both, as from RoPE's scaling."
    )


def _clip_weights(mutant: Mutant, limit: float) -> None:
    for name, weight in list(mutant.module.named_parameters()):
        if name in ("q_proj.weight", "k_proj.weight", "v_proj.weight", "qkv_proj.weight"):
            mutant.set_weight(name, weight.clamp(-limit, limit))


def _windows(suspect: Suspect, window: float | None) -> Iterator[Mistake]:
    configured = getattr(suspect.config, "sliding_window", None)
    instead = f"to the last {window}" if window else "to all earlier tokens in this layer"
    fix = "Let these layers see all earlier tokens, as the reference's do on every probe."
    if window:
        size = suspect.cite(window, "window")
        fix = f"Give these layers a window of {size}, which counts the current token."
        does = "attends to all earlier tokens"
        yield Mistake("sliding_window", does, instead, fix, setting("window", None))
    near = [configured + step for step in (-1, 0, 1)] if configured else []
    yield Mistake(
        "sliding_window",
        "attends to the last {value} tokens",
        instead,
        fix,
        fitting("window"),
        Parameter("sliding_window", window, choices=[*near, 4, 32, 128], is_position=True),
    )


def _sinks(style: AttentionStyle) -> Iterator[Mistake]:
    if style.sinks is not None:
        fix = "Add exp(sink) of each head's learned sink to the softmax's denominator."
        yield Mistake(
            "attention_sinks", "has no attention sinks", "has", fix, setting("sinks", None)
        )
        return
    yield Mistake(
        "attention_sinks",
        "has a sink that adds {value} to the softmax's denominator",
        "has none",
        "Remove the sinks.",
        lambda mutant, value: setattr(
            mutant.attention, "sinks", torch.tensor(value).double().log()
        ),
        Parameter("exp(sink)", None, 1e-3, 1e4),
    )


def _caps(suspect: Suspect, softcap: float | None) -> Iterator[Mistake]:
    fix = "Remove the softcap."
    if softcap:
        cap = suspect.cite(softcap, "attn.*cap")
        fix = f"Take c * tanh(scores / c) after the scale and before the mask, with c = {cap}."
    yield from capping(
        "attention_softcap",
        "softcap",
        "the attention scores",
        fix,
        fitting("softcap"),
        Parameter("attn_logit_softcapping", softcap, 1, 2e3),
    )
    clip, fix = getattr(suspect.config, "clip_qkv", None), "Remove the clipping."
    if clip:
        fix = f"Clip the projections' outputs on both sides at {suspect.cite(clip, 'clip')}."
    yield from capping(
        "qkv_clip",
        "clip",
        "queries, keys and values",
        fix,
        _configure_clip if clip else fitting("clip"),
        Parameter("clip_qkv", clip, 0.1, 100),
    )


def _configure_clip(mutant: Mutant, clip: float | None) -> None:
    mutant.module.config.clip_qkv = clip
