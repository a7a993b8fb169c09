"""Opens a folder of tensors: one of our dumps, an entry that holds one, or `.npy` files."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from maxparity.errors import InputError
from maxparity.store.entries import MANIFEST, Entry
from maxparity.store.layout import REPEAT, TENSORS
from maxparity.store.tensors import INDEX, Array, Dump

# tap -> probe -> a function that reads its [tokens, width] rows
Tensors = dict[str, dict[str, Callable[[], Array]]]

NPY_PROBE = "prompt"
_FIRST = ("prompt_tokens", "post_embed")
_LAST = ("post_final_norm", "last_logits")


def open_folder(folder: Path) -> Tensors:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a dump, or a folder of .npy files.")
    if (folder / MANIFEST).exists() and (folder / TENSORS).is_dir():
        real = folder.resolve()
        Entry(real.parents[1], real.parent.name, real.name).verify()
        folder = folder / TENSORS
    tensors = _open_dump(Dump(folder)) if (folder / INDEX).exists() else _open_npy(folder)
    if not tensors:
        raise InputError(f"{folder} holds neither a dump nor .npy files. Check the path.")
    return tensors


def _open_dump(dump: Dump) -> Tensors:
    tensors: Tensors = {}
    for probe in dump.probes:
        for tap in dump.taps(probe) if probe != REPEAT else []:
            tensors.setdefault(tap, {})[probe] = partial(dump.read, probe, tap)
    return tensors


def _open_npy(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for path in sorted(folder.glob("*.npy"), key=_depth):
        name = re.sub(r"\d+", lambda digits: str(int(digits[0])), path.stem)
        if name in tensors:
            raise InputError(f"{folder} holds {name} twice, in two spellings. Remove one.")
        tensors[name] = {NPY_PROBE: partial(_read_npy, path)}
    return tensors


def _depth(path: Path) -> tuple[int, str]:
    order = [*_FIRST, None, *_LAST]
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.stem)
    return order.index(path.stem if path.stem in order else None), padded


def _read_npy(path: Path) -> Array:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError):
        array = None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        raise InputError(
            f"{path} is not a plain, non-empty array of numbers; pickles are never loaded. "
            "Save it with numpy.save, as float32."
        )
    rows: Array = array
    while rows.ndim > 1 and len(rows) == 1:
        rows = rows[0]  # a batch axis
    if rows.ndim < 2:
        return rows.reshape((1, -1) if rows.dtype.kind == "f" else (-1, 1))
    return rows.reshape(len(rows), -1)
