"""The least that lets two of MAX's architectures be built, so that their layers can be judged."""

import json
import shutil

from safetensors.torch import load_file, save_file

_GEMMA3 = """\
from max.graph import DeviceRef
from max.pipelines.architectures.gemma3_modulev3.arch import gemma3_modulev3_arch as stock

stock.config.devices = [DeviceRef.GPU()]  # its memory planner asks for this
ARCHITECTURES = [stock]
"""


def _laguna(model):
    """MAX has a gate for each element of a head, and transformers one for the head."""
    twin = shutil.copytree(model, model.with_name("laguna+mended"), dirs_exist_ok=True)
    width = json.loads((model / "config.json").read_text())["head_dim"]
    tensors = load_file(model / "model.safetensors")
    gates = {
        name: x.repeat_interleave(width, 0) for name, x in tensors.items() if ".g_proj" in name
    }
    save_file(tensors | gates, twin / "model.safetensors", {"format": "pt"})
    return {"model": str(twin), "reference": str(model)}


def _gemma3(model):
    (port := model.with_name("gemma3_mended")).mkdir(exist_ok=True)
    (port / "__init__.py").write_text(_GEMMA3)
    return {"custom_architectures": str(port)}


def mended(model):
    return {"laguna": _laguna, "gemma3": _gemma3}[model.name](model)
