"""Mistakes in rotary position embeddings."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from maxparity.diagnose.catalogue.attention_style import AttentionStyle
from maxparity.diagnose.catalogue.mistake import (
    Mistake,
    Mutant,
    Parameter,
    Quote,
    Suspect,
    fitting,
    setting,
)

_PAIRINGS = {True: "adjacent dimensions", False: "each dimension with the one half a head away"}
_PARTS = {
    "first": "the first {value}",
    "last": "the last {value}",
    "table": "{value}, paired across all",
}


def mistakes(suspect: Suspect) -> Iterator[Mistake]:
    style = suspect.attention
    if style is None:
        return
    rope = _parameters(suspect)
    if style.speeds is None:
        for adjacent, pairing in _PAIRINGS.items():
            yield Mistake(
                "rope_presence",
                f"rotates queries and keys (theta {{value}}, pairing {pairing})",
                "does not in this layer",
                "Leave RoPE out of these layers.",
                partial(_introduce, adjacent),
                Parameter("rope_theta", None, 10, 1e9),
            )
        return
    yield Mistake(
        "rope_presence",
        "does not rotate queries and keys",
        "does",
        "Rotate the queries and keys of these layers by their positions.",
        setting("speeds", None),
    )
    yield Mistake(
        "rope_pairing",
        f"rotates by pairing {_PAIRINGS[not style.adjacent]}",
        _PAIRINGS[style.adjacent],
        f"Pair {_PAIRINGS[style.adjacent]}. In max.nn that is interleaved={style.adjacent}, if the "
        "adapter keeps the checkpoint's order of rows.",
        setting("adjacent", not style.adjacent),
    )
    yield from _positions()
    if theta := rope.get("rope_theta"):
        yield from _frequencies(suspect, style, rope, theta)


def _positions() -> Iterator[Mistake]:
    yield Mistake(
        "rope_scaling",
        "multiplies RoPE's positions by a further {value}",
        "does not",
        "RoPE's angles are {value} times the reference's. The factor may be on the positions or "
        "on the frequencies.",
        fitting("position_scale"),
        Parameter("position_scale", 1, 1 / 64, 64),
        quote=Quote.FREQUENCIES,
    )
    yield Mistake(
        "rope_direction",
        "rotates backwards",
        "forwards",
        "Turn each pair the other way, as a change of sign of RoPE's sine terms does.",
        setting("position_scale", -1),
    )
    yield Mistake(
        "rope_offset",
        "rotates queries {value} positions ahead of keys",
        "gives both the same positions",
        "Rotate a token's query and its key by the same position.",
        fitting("query_offset"),
        Parameter("query_offset", 0, choices=[*range(-4, 0), *range(1, 5)]),
    )
    for term in ("positions", "frequencies", "angles", "table"):
        yield Mistake(
            "rope_precision",
            f"rounds RoPE's {term} to bfloat16",
            "keeps float32",
            f"Keep RoPE's {term} in float32.",
            setting("rounded", term),
        )


def _frequencies(
    suspect: Suspect, style: AttentionStyle, rope: Any, theta: float
) -> Iterator[Mistake]:
    assert style.speeds is not None
    kind, turning, size = rope.get("rope_type", "default"), 2 * len(style.speeds), style.head_dim
    yield Mistake(
        "rope_theta",
        "uses rope_theta {value}",
        f"{theta:.7g}",
        f"Compute RoPE's frequencies with theta {suspect.cite(theta, 'theta')}.",
        partial(_retune, suspect.config, rope),
        Parameter("rope_theta", theta, 10, 1e9),
        quote=Quote.FREQUENCIES,
    )
    if kind != "default":
        stated = ", ".join(f"{k} {v:.7g}" for k, v in rope.items() if type(v) in (int, float))
        yield Mistake(
            "rope_scaling",
            "does not scale RoPE",
            f"applies {kind} scaling",
            f"Apply {kind} scaling. For these layers the config has {stated}.",
            partial(_unscale, theta),
            quote=Quote.FREQUENCIES,
        )
    if style.magnitude != 1:
        yield Mistake(
            "rope_scaling",
            "leaves out RoPE's attention factor",
            f"multiplies cos and sin by {style.magnitude:.5g}",
            f"Multiply cos and sin by {style.magnitude:.5g}, for the queries and for the keys.",
            setting("magnitude", 1.0),
            quote=Quote.FREQUENCIES,
        )
    choices = sorted({size * eighths // 16 * 2 for eighths in range(1, 9)} - {0, turning})
    end = "last" if style.rotates_last else "first"
    for (layout, which), over_head in product(_PARTS.items(), (False, True)):
        spread = "the whole head" if over_head else "them"
        yield Mistake(
            "rope_partial",
            f"rotates {which} of a head's {size} dimensions, with frequencies spread over {spread}",
            f"rotates {turning}",
            f"Rotate the {end} {turning} dimensions of each head, and pair them among themselves.",
            partial(_partial, theta, layout, over_head),
            Parameter("rotary_dims", turning, choices=choices),
            quote=Quote.FREQUENCIES,
        )


def _parameters(suspect: Suspect) -> dict[str, Any]:
    """Return this layer's RoPE parameters; some models keep a set for each type of layer."""
    rope = getattr(suspect.config, "rope_parameters", None) or {}
    types, layer = (
        getattr(suspect.config, "layer_types", None),
        getattr(suspect.module, "layer_idx", 0),
    )
    return dict(rope.get(types[layer], rope) or {}) if types else dict(rope)


def _speeds(theta: float, pairs: int, spread: int | None = None) -> Tensor:
    speeds: Tensor = theta ** (-torch.arange(pairs, dtype=torch.float64) / (spread or pairs))
    return speeds


def _introduce(adjacent: bool, mutant: Mutant, theta: float) -> None:
    mutant.attention.speeds = _speeds(theta, mutant.attention.head_dim // 2)
    mutant.attention.adjacent = adjacent


def _retune(config: Any, rope: dict[str, Any], mutant: Mutant, theta: float) -> None:
    style = mutant.attention
    if style.speeds is None:
        return
    pairs = len(style.speeds)
    plain = _speeds(rope["rope_theta"], pairs)
    is_scaled = not torch.allclose(style.speeds.cpu(), plain, rtol=1e-5, atol=0)
    if is_scaled and rope.get("rope_type") in ("llama3", "yarn"):  # their scaling depends on theta
        altered = copy.copy(config)
        altered.rope_parameters = rope | {"rope_theta": theta}
        style.speeds = ROPE_INIT_FUNCTIONS[rope["rope_type"]](altered, "cpu")[0].double()
    else:
        style.speeds = style.speeds.cpu() / plain * _speeds(theta, pairs)


def _unscale(theta: float, mutant: Mutant, _: float) -> None:
    style = mutant.attention
    if style.speeds is not None:
        style.speeds, style.magnitude = _speeds(theta, len(style.speeds)), 1.0


def _partial(theta: float, layout: str, over_head: bool, mutant: Mutant, dims: float) -> None:
    style, pairs = mutant.attention, int(dims) // 2
    style.speeds = _speeds(theta, pairs, style.head_dim // 2 if over_head else None)
    style.rotates_last = layout == "last"
    if layout == "table":
        style.speeds = torch.nn.functional.pad(style.speeds, (0, style.head_dim // 2 - pairs))
