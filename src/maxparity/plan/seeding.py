"""Completes a config with its defaults, or gives it seeded weights.

The reference's interpreter runs this file as a script, so it imports nothing of maxparity:
`seeding.py resolve|seed FOLDER TRUST`.
"""

import importlib
import sys
from typing import Any

MOST_PARAMETERS = 1_500_000_000


def _seed(folder: str, config: Any, trust: bool) -> None:
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    is_wrapper = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    loader = getattr(transformers, f"AutoModelFor{'ImageTextToText' if is_wrapper else 'CausalLM'}")
    with torch.device("meta"):
        size = loader.from_config(config, trust_remote_code=trust).num_parameters()
    if size > MOST_PARAMETERS:
        sys.exit(f"It would still have {size:,} parameters, and the limit is {MOST_PARAMETERS:,}.")
    torch.manual_seed(0)
    model = loader.from_config(config, trust_remote_code=trust).requires_grad_(False)
    hidden = getattr(config.get_text_config(), "hidden_size", 256)
    # Activations get a size near 1. Norms of ones and biases of zeros would hide faults.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or name.endswith("bias")):
            tensor.add_(0.2 * torch.randn_like(tensor))
        elif tensor.is_floating_point() and tensor.ndim and "A_log" not in name:
            tensor.normal_(0, 0.5 if "conv" in name else hidden**-0.5)
    model.save_pretrained(folder)  # under the names and in the layout of the model's checkpoints


def main(action: str, folder: str, trust: str) -> None:
    configs = importlib.import_module("transformers").AutoConfig
    config = configs.from_pretrained(folder, trust_remote_code=trust == "True")
    if action == "seed":
        _seed(folder, config, trust == "True")
    else:
        print(config.to_json_string(use_diff=False).replace("\n", ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
