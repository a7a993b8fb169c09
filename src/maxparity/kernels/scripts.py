"""Writes the folder that shows one op's fault with MAX alone."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from maxparity.store.digests import digest_value
from maxparity.store.dumps.tensors import Array
from maxparity.store.layout import PACKAGE, SCRIPT

_SCRIPT = PACKAGE / "candidate/compiled/one_op.py"  # importing it would import MAX


def write_script(entry: Path, op: Mapping[str, Any], values: Mapping[str, Array]) -> str:
    """Return the name of its folder. With no values, the script only compiles the op."""
    name = f"{re.sub(r'[^A-Za-z0-9_.]', '_', op['kind'])}-{digest_value(op)[:6]}"
    fill(entry / SCRIPT / name, op, values)
    return name


def fill(folder: Path, op: Mapping[str, Any], values: Mapping[str, Array]) -> None:
    folder.mkdir(parents=True)
    shutil.copy(_SCRIPT, folder)
    (folder / "op.json").write_text(json.dumps(op, indent=1), encoding="utf-8")
    if values:
        np.savez_compressed(folder / "values.npz", allow_pickle=False, **values)
