"""Completes a config with its defaults, or gives it seeded weights.

The reference's interpreter runs it: `python -m maxparity.plan.seeding resolve|seed FOLDER ...`.
"""

import importlib
import json
import sys
import zlib
from pathlib import Path
from typing import Any

from maxparity.plan import conforming, quantising
from maxparity.plan.models import read_object
from maxparity.plan.stored_as import FILE, SINGLE, pattern_of

MOST_PARAMETERS = 1_500_000_000


def build(config: Any, trust: bool) -> Any:
    transformers = importlib.import_module("transformers")
    is_wrapper = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loader = getattr(transformers, f"AutoModelFor{'ImageTextToText' if is_wrapper else 'CausalLM'}")
    return loader.from_config(config, trust_remote_code=trust).requires_grad_(False)


def outline(config: Any, trust: bool) -> Any:
    """Build the model with no memory for its weights."""
    with importlib.import_module("torch").device("meta"):
        return build(config, trust)


def own_tensors(model: Any) -> dict[str, Any]:
    """Return a checkpoint's tensors. One that is tied comes under its first name only."""
    named = model.state_dict(keep_vars=True).items()
    return dict(reversed({id(tensor): (name, tensor) for name, tensor in reversed(named)}.values()))


def seed(
    folder: Path, config: Any, trust: bool, like: Path, scheme: quantising.Scheme | None = None
) -> None:
    """A tensor's values follow from its name and its shape, whatever else the model holds."""
    torch = importlib.import_module("torch")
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
        if tensor.is_floating_point() and (tensor.ndim == 1 or name.endswith("bias")):
            tensor.add_(0.2 * torch.randn_like(tensor))
        elif tensor.is_floating_point() and tensor.ndim and "A_log" not in name:
            tensor.normal_(0, 0.5 if "conv" in name and tensor.ndim > 2 else hidden**-0.5)
    model.save_pretrained(folder)  # under the names that transformers expects of a checkpoint
    real = read_object(like / FILE) if (like / FILE).exists() else {}
    if real or scheme:
        _save_like(real, folder / SINGLE, own_tensors(model), hidden, scheme)


def _save_like(
    real: dict[str, Any], file: Path, own: Any, hidden: int, scheme: quantising.Scheme | None
) -> None:
    """Save again as the real checkpoint would, which may hold experts apart or stacked."""
    files, stored = importlib.import_module("safetensors.torch"), real.get("tensors", {})
    names = conforming.unpacked(stored)
    tensors = min(
        (
            conforming.conformed(layout, stored, (hidden, real.get("hidden", 0)))
            for layout in (files.load_file(file), own)
        ),
        key=lambda found: len(set(map(pattern_of, found)) - names.keys()) if names else 0,
    )
    if scheme:
        plain = [pattern for pattern, header in names.items() if header]
        tensors = quantising.quantised(tensors, scheme, plain)
    tensors |= conforming.spare(tensors, stored if scheme else _unscaled(stored))
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    files.save_file(tensors, draft := file.with_suffix(".draft"), {"format": "pt"})
    draft.replace(file)


def _unscaled(stored: dict[str, Any]) -> dict[str, Any]:
    return {pattern: header for pattern, header in stored.items() if "scale" not in pattern}


def main(action: str, folder: str, trust: str, scheme: str = "null") -> None:
    configs = importlib.import_module("transformers").AutoConfig
    config = configs.from_pretrained(folder, trust_remote_code=trust == "True")
    if action == "seed":
        seed(Path(folder), config, trust == "True", Path(folder), json.loads(scheme))
    else:
        print(config.to_json_string(use_diff=False).replace("\n", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
