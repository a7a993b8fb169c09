"""Completes a config with its defaults, or gives it seeded weights.

The reference's interpreter runs this file as a script, so it imports nothing of maxparity:
`seeding.py resolve|seed FOLDER TRUST`.
"""

import importlib
import sys
import zlib
from typing import Any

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


def seed(folder: str, config: Any, trust: bool) -> None:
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
    model.save_pretrained(folder)  # under the names and in the layout of the model's checkpoints


def main(action: str, folder: str, trust: str) -> None:
    configs = importlib.import_module("transformers").AutoConfig
    config = configs.from_pretrained(folder, trust_remote_code=trust == "True")
    if action == "seed":
        seed(folder, config, trust == "True")
    else:
        print(config.to_json_string(use_diff=False).replace("\n", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
