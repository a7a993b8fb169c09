"""Completes a config with its defaults, or gives it seeded weights.

The reference's interpreter runs it: `python -m maxparity.miniature.seeding ACTION FOLDER ...`.
"""

import copy
import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from maxparity.miniature import conforming, quantising, shrinking
from maxparity.miniature.activate_caps import activate_caps
from maxparity.miniature.headers import FILE, SINGLE, numbers_of, pattern_of
from maxparity.records.miniature import WholeModel
from maxparity.store.checkpoints.models import read_object

MOST_PARAMETERS = 1_500_000_000


def build(config: Any, trust: bool) -> Any:
    """Only eager attention applies a soft cap."""
    is_wrapper = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loader = getattr(transformers, f"AutoModelFor{'ImageTextToText' if is_wrapper else 'CausalLM'}")
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    return loader.from_config(config, trust_remote_code=trust, **eager).requires_grad_(False)


def outline(config: Any, trust: bool) -> Any:
    """Build the model with no memory for its weights."""
    with torch.device("meta"):
        return build(config, trust)


def own_tensors(model: Any) -> dict[str, Any]:
    """Return a checkpoint's tensors. One that is tied comes under its first name only."""
    named = model.state_dict(keep_vars=True).items()
    return dict(reversed({id(tensor): (name, tensor) for name, tensor in reversed(named)}.values()))


def seed(
    folder: Path,
    config: Any,
    trust: bool,
    like: Path,
    scheme: quantising.Scheme | None = None,
    activates_caps: bool = False,
) -> list[str]:
    """Return the caps that could not be activated.

    Unless it `activates_caps`, a tensor's values follow from its name and its shape alone.
    """
    if (size := outline(config, trust).num_parameters()) > MOST_PARAMETERS:
        raise ValueError(
            f"It would still have {size:,} parameters, and the limit is {MOST_PARAMETERS:,}."
        )
    torch.manual_seed(0)
    model = build(config, trust)
    hidden = getattr(config.get_text_config(), "hidden_size", 256)
    # Activations get a size near 1. Norms of ones and biases of zeros would hide faults.
    for name, tensor in own_tensors(model).items():
        torch.manual_seed(zlib.crc32(name.encode()))
        if tensor.is_floating_point() and (tensor.ndim < 2 or name.endswith(("bias", "A_log"))):
            tensor.add_(0.2 * torch.randn_like(tensor))
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.5 if "conv" in name and tensor.ndim > 2 else hidden**-0.5)
    inactive = activate_caps(model) if activates_caps else []
    model.save_pretrained(folder)  # under the names that transformers expects of a checkpoint
    real = read_object(like / FILE) if (like / FILE).exists() else {}
    if real or scheme:
        file = folder / SINGLE
        tensors = as_stored(real, load_file(file), own_tensors(model), hidden, scheme)
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(tensors, draft := file.with_suffix(".draft"), {"format": "pt"})
        draft.replace(file)
    return inactive


def _of_whole(config: Any, trust: bool, deep: shrinking.Settings) -> WholeModel:
    """Find a seeded layer for each of the whole model's, which has the keys `deep`."""
    whole = copy.deepcopy(config)
    vars(whole.get_text_config()).update(deep)
    stack, few = _layers(config, trust)
    kinds = shrinking.kinds_of_layer(whole.get_text_config().to_dict())
    # A layer stands for itself, and else the last of its kind does, since the first may be special.
    stand_ins = [
        max(
            (own for own in few if few[own] == tensors),
            key=lambda own: (own == at, kinds[own] == kinds[at], own),
            default=None,
        )
        for at, tensors in sorted(_layers(whole, trust)[1].items())
    ]
    small = {k: v for k, v in config.get_text_config().to_dict().items() if type(v) in (int, list)}
    return WholeModel(tensors=SINGLE, stack=stack, small=small, deep=deep, stand_ins=stand_ins)


def _layers(config: Any, trust: bool) -> tuple[str, dict[int, dict[str, Any]]]:
    """Return the name of the list of layers, and the shapes of each one's tensors."""
    tensors, stack = outline(config, trust).state_dict(), ""
    outer = set(shrinking.names_kept(tensors, 0, shrinking.count_layers(config.to_dict())))
    layers: dict[int, dict[str, Any]] = defaultdict(dict)
    for name in (name for name in tensors if name not in outer):
        layers[int(numbers_of(name)[0])][pattern_of(name)] = tensors[name].shape
        stack = pattern_of(name).partition(".{}")[0].rpartition(".")[2]
    return stack, layers


def as_stored(
    real: dict[str, Any], saved: Any, own: Any, hidden: int, scheme: quantising.Scheme | None
) -> dict[str, Any]:
    """Lay the tensors out as the real checkpoint does, which may hold experts apart or stacked."""
    stored = real.get("tensors", {})
    names = conforming.unpacked(stored)
    tensors = min(
        (
            conforming.conformed(layout, stored, (hidden, real.get("hidden", 0)))
            for layout in (saved, own)
        ),
        key=lambda found: len(set(map(pattern_of, found)) - names.keys()) if names else 0,
    )
    if scheme:
        plain = [pattern for pattern, header in names.items() if header]
        tensors = quantising.quantised(tensors, scheme, plain)
    return tensors | conforming.spare(tensors, stored if scheme else _unscaled(stored))


def _unscaled(stored: dict[str, Any]) -> dict[str, Any]:
    return {pattern: header for pattern, header in stored.items() if "scale" not in pattern}


def main(action: str, folder: str, trust: str, scheme: str = "null", deep: str = "{}") -> None:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust == "True")
    if action == "resolve":
        print(config.to_json_string(use_diff=False).replace("\n", ""))
        return
    path, trusts = Path(folder), trust == "True"
    inactive = seed(path, config, trusts, path, json.loads(scheme), activates_caps=action == "seed")
    try:
        whole = _of_whole(config, trusts, json.loads(deep))
    except (ValueError, LookupError, TypeError) as error:
        whole = WholeModel(problem=f"transformers cannot outline them: {error}")
    print(whole.model_copy(update={"inactive_caps": inactive}).model_dump_json())


if __name__ == "__main__":
    main(*sys.argv[1:])
