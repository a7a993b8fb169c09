"""Writes a checkpoint of a miniature's layers at the real sizes, whose tensors take no disk.

The reference's interpreter runs it: `python -m maxparity.miniature.hollow FOLDER TRUST FLOATS`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion

from maxparity.miniature.headers import FILE, SINGLE, header_bytes
from maxparity.miniature.seeding import as_stored, outline, own_tensors
from maxparity.store.checkpoints.models import read_object, scheme_of

_NAMES = {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "bool": "BOOL"}


def _dtype(tensor: Any) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    return _NAMES.get(name, f"{name[0].upper()}{8 * tensor.itemsize}")


def write(folder: Path, trust: bool, is_float32: bool) -> None:
    """With `is_float32`, MAX would widen each 16-bit tensor, so none is one."""
    scheme = scheme_of(folder)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
    model = outline(config, trust)
    own, hidden = own_tensors(model), getattr(config.get_text_config(), "hidden_size", 256)
    tensors = revert_weight_conversion(model, dict(own))
    real = read_object(folder / FILE) if (folder / FILE).exists() else {}
    if real or scheme:
        with torch.device("meta"):
            tensors = as_stored(real, tensors, own, hidden, scheme)
    if is_float32:
        tensors = {name: x.float() if x.itemsize == 2 else x for name, x in tensors.items()}
    entries, offset = {}, 0
    for name, x in sorted(tensors.items(), key=lambda pair: -pair[1].itemsize):
        span = [offset, offset := offset + x.nbytes]
        entries[name] = {"dtype": _dtype(x), "shape": list(x.shape), "data_offsets": span}
    with (folder / SINGLE).open("wb") as file:
        file.truncate(file.write(header_bytes(entries)) + offset)


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(json.loads, sys.argv[2:]))
