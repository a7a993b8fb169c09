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
        "scales the attention scores by {value}",
        f"by {style.scale:.7g}",
        f"Pass scale={style.scale:.7g} to the attention.",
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
        fix = "Use the causal mask."
        yield Mistake("causal_mask", does, "is causal", fix, setting("nearest", nearest))
    yield from _windows(style, getattr(suspect.config, "sliding_window", None))
    yield from _sinks(style)
    yield Mistake(
        "qkv_clip",
        "clips the weights of the query, key and value projections at {value}",
        "does not",
        "Leave the weights unclipped; clip_qkv in max.nn's attention clips them, not the outputs.",
        _clip_weights,
        Parameter("clip_qkv", None, 0.01, 100),
    )
    yield from _caps(style.softcap, getattr(suspect.config, "clip_qkv", None))


def _clip_weights(mutant: Mutant, limit: float) -> None:
    for name, weight in list(mutant.module.named_parameters()):
        if name in ("q_proj.weight", "k_proj.weight", "v_proj.weight", "qkv_proj.weight"):
            mutant.set_weight(name, weight.clamp(-limit, limit))


def _windows(style: AttentionStyle, configured: int | None) -> Iterator[Mistake]:
    window = style.window
    instead = f"to the last {window}" if window else "to all earlier tokens in this layer"
    fix = "Remove the window from these layers."
    if window:
        fix = f"Give these layers a window of {window} tokens, the current one included."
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
        fix = "Pass the learned sinks to the attention."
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


def _caps(softcap: float | None, clip: float | None) -> Iterator[Mistake]:
    yield from capping(
        "attention_softcap",
        "softcap",
        "the attention scores",
        f"Softcap the scores at {softcap:g}." if softcap else "Remove the softcap.",
        fitting("softcap"),
        Parameter("attn_logit_softcapping", softcap, 1, 2e3),
    )
    yield from capping(
        "qkv_clip",
        "clip",
        "queries, keys and values",
        f"Clip the projections' outputs at {clip:g}." if clip else "Remove the clipping.",
        _configure_clip if clip else fitting("clip"),
        Parameter("clip_qkv", clip, 0.1, 100),
    )


def _configure_clip(mutant: Mutant, clip: float | None) -> None:
    mutant.module.config.clip_qkv = clip
