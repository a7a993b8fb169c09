"""Opens stored tensors: one of our dumps, an entry, a run, an audit bundle, or `.npy` files."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from maxparity.errors import InputError
from maxparity.records.plan import Finished
from maxparity.store import bundle, migrations
from maxparity.store.dumps.tensors import INDEX, Array, Dump, Sliced
from maxparity.store.entries import MANIFEST, Entry, entries_of
from maxparity.store.layout import FINISHED, REPEAT, SAMPLE, TENSORS, WORK

# tap -> probe -> a function that opens its [tokens, width] rows
Tensors = dict[str, dict[str, Callable[[], Sliced]]]
NPY_PROBE = "prompt"
TOKENS, EMBEDDED = "prompt_tokens", "post_embed"
NORMED, LAST_LOGITS = "post_final_norm", "last_logits"


def is_stored(path: Path) -> bool:
    """Tell stored tensors from a model's folder."""
    marks = (INDEX, TENSORS, f"{WORK}/{FINISHED}", "*.npy")
    is_folder = not (path / "config.json").exists() and any(any(path.glob(m)) for m in marks)
    return is_folder or (path.suffix == ".zip" and path.is_file())


def find_tensors(path: Path) -> Path:
    """Go from a run's folder to its candidate's dump, and from an entry to its tensors."""
    if (path / WORK / FINISHED).is_file():
        finished = migrations.load_json(Finished, (path / WORK / FINISHED).read_bytes())
        entries = entries_of(finished)
        if not (dump := entries.get("dump_compiled") or entries.get("dump_max")):
            raise InputError(f"{path} holds no tensors: its run ended before the dumps.")
        path = dump.path
    if (path / MANIFEST).exists() and (path / TENSORS).is_dir():
        real = path.resolve()
        Entry(real.parents[1], real.parent.name, real.name).verify()
        return path / TENSORS
    return path


def open_folder(path: Path) -> Tensors:
    if path.suffix == ".zip" and path.is_file():
        target = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, target, ignore_errors=True)
        folder = bundle.extract(bundle.unpack(path)[0], SAMPLE, Path(target))
        if not folder.exists():
            raise InputError(f"{path} holds no tensors: its run ended before the dumps.")
    elif not (folder := find_tensors(path)).is_dir():
        raise InputError(f"{folder} is not a folder. Give a dump, or a folder of .npy files.")
    tensors = _open_dump(Dump(folder)) if (folder / INDEX).exists() else _open_npy(folder)
    if not tensors:
        raise InputError(f"{folder} holds neither a dump nor .npy files. Check the path.")
    return tensors


def token_ids(tensors: Tensors) -> dict[str, list[int]]:
    """Return each probe's ids, from the first tap that holds one integer a token."""
    for tap, probes in tensors.items():
        first = next(iter(probes.values()))()
        if tap == TOKENS or (first.dtype.kind == "i" and first.shape[1] == 1):
            return {name: rows()[:].astype(int).ravel().tolist() for name, rows in probes.items()}
    return {}


def _open_dump(dump: Dump) -> Tensors:
    tensors: Tensors = {}
    for probe in dump.probes:
        for tap in dump.taps(probe) if probe != REPEAT else []:
            tensors.setdefault(tap, {})[probe] = partial(dump.rows, probe, tap)
    return tensors


def _open_npy(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for path in sorted(folder.glob("*.npy"), key=_depth):
        name = re.sub(r"\d+", lambda digits: str(int(digits[0])), path.stem)
        if name in tensors:
            raise InputError(f"{folder} holds {name} twice, in two spellings. Remove one.")
        tensors[name] = {NPY_PROBE: partial(_NpyRows, path)}
    return tensors


def _depth(path: Path) -> tuple[int, str]:
    order = [TOKENS, EMBEDDED, None, NORMED, LAST_LOGITS]
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.stem)
    return order.index(path.stem if path.stem in order else None), padded


class _NpyRows:
    """Maps the file for each slice alone, or the pages read so far would count as our memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        whole = self._map()
        self.shape, self.dtype = (len(whole), whole[0].size), whole.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return np.asarray(self._map()[rows]).reshape(-1, self.shape[1])

    def _map(self) -> Array:
        try:
            array = np.load(self._path, mmap_mode="r", allow_pickle=False)
        except (ValueError, OSError, EOFError):
            array = None
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
            raise InputError(
                f"{self._path} is not a plain, non-empty array of numbers; pickles are never "
                "loaded. Save it with numpy.save, as float32."
            )
        rows: Array = array
        while rows.ndim > 1 and len(rows) == 1:
            rows = rows[0]  # a batch axis
        return (
            rows if rows.ndim > 1 else rows.reshape((1, -1) if rows.dtype.kind == "f" else (-1, 1))
        )
