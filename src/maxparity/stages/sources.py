"""Finds the user's code that a snapshot missed, so that an edit to it still changes the key."""

import inspect
import os
import site
import sys
from pathlib import Path

from maxparity.records.plan import Port


def outside_sources(port: Port | None) -> list[str]:
    """List the imported files that neither the snapshot nor a package's version covers."""
    if port is None:
        return []
    covered = [
        port.snapshot.parent,
        Path(__file__).resolve().parents[1],
        Path(os.__file__).parent,
        *map(Path, [*site.getsitepackages(), site.getusersitepackages()]),
    ]
    roots = tuple(f"{root.resolve()}{os.sep}" for root in covered)
    names = [vars(m).get("__file__") for m in list(sys.modules.values()) if inspect.ismodule(m)]
    files = {os.path.realpath(name) for name in names if name and os.path.isfile(name)}
    return sorted(file for file in files if not file.startswith(roots))
