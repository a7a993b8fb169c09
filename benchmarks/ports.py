"""Writes a case as a port, and gives the settings that check it."""

import shutil
from dataclasses import asdict
from pathlib import Path

from benchmarks.checkpoints import ARCHITECTURES, checkpoint

_SOURCES = {
    "max": "from .max_port import architecture\n\nARCHITECTURES = [architecture({spec!r})]\n",
    "torch": "from .torch_port import patcher\n\npatch = patcher({spec!r})\n",
}


def write_port(case, backend, folder):
    fields = ("edits", "switches", "config", "post_norm")
    spec = {name: asdict(case)[name] for name in fields}
    spec |= {"graph": case.graph, "architecture": ARCHITECTURES[case.model]}
    other = shutil.ignore_patterns("torch_*" if backend == "max" else "max_*", "__pycache__")
    shutil.copytree(Path(__file__).parent / "kit", folder, ignore=other, dirs_exist_ok=True)
    (folder / "__init__.py").write_text(_SOURCES[backend].format(spec=spec))
    return folder


RUNS = {
    "traced": {"devices": "gpu", "encoding": "bfloat16", "compile": "never"},
    "max": {"devices": "cpu", "encoding": "float32", "compile": "always"},
    "torch": {"devices": "cpu", "encoding": "bfloat16", "candidate_backend": "torch"},
}


def case_settings(case, run, folder):
    out, backend = folder / run / case.name, "torch" if run == "torch" else "max"
    port = write_port(case, backend, out / "planted")
    return RUNS[run] | {
        "model": str(checkpoint(case.model, folder)),
        "custom_architectures" if backend == "max" else "candidate_patch": str(port),
        "check_text": False,  # four layers of a model do not write English
        "search_seconds": 0,  # the kit switches a fault on, so no line of it is wrong
        "out": str(out),
        "store": str(folder / "store"),
    }
