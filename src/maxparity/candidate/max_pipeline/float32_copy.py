"""An exact float32 copy of a 16-bit checkpoint, for ports that cannot cast at load."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import deserialize
from safetensors.numpy import save_file

from maxparity.candidate.max_pipeline.buffers import from_bfloat16
from maxparity.records.plan import Candidate, ModelFiles
from maxparity.store.dumps.tensors import Array

T = TypeVar("T")


def load_widened_if_refused(
    load: Callable[[Candidate], T], candidate: Candidate, folder: Path
) -> T:
    """Load the candidate, from a copy in `folder` if ModuleV3 refuses a 16-bit tensor."""
    try:
        return load(candidate)
    except ValueError as error:
        loaded, _, parameter = str(error).partition("not assignable to parameter")
        is_narrow = "float16" in loaded and "float32" in parameter
        if not is_narrow or candidate.encoding != "float32":
            raise
    return load(candidate.model_copy(update={"model": widen(candidate.model, folder)}))


def widen(model: ModelFiles, folder: Path) -> ModelFiles:
    folder.mkdir(parents=True, exist_ok=True)
    for name in model.files:
        if (folder / name).exists():
            continue  # an earlier step of this stage wrote it
        if name.endswith(".safetensors"):
            tensors = {key: _float32(t) for key, t in deserialize((model.path / name).read_bytes())}
            save_file(tensors, folder / name, metadata={"format": "pt"})
        else:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to(model.path / name)
    return model.model_copy(update={"path": folder, "stored_dtype": "float32"})


def _float32(tensor: dict[str, Any]) -> Array:
    data, dtype = tensor["data"], tensor["dtype"]
    values: Array
    if dtype == "BF16":
        values = from_bfloat16(np.frombuffer(data, "<u2"))
    elif dtype == "BOOL":
        values = np.frombuffer(data, np.bool_)
    else:
        values = np.frombuffer(data, f"<{dtype[0].lower()}{int(dtype[1:]) // 8}")
    return (values.astype(np.float32) if dtype == "F16" else values).reshape(tensor["shape"])
