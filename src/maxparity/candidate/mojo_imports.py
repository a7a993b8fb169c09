"""Import this before MAX. It lets only one process at a time import a Mojo module.

The first import of MAX after an install compiles one, straight into the file that others load. A
second process would find that file half written.
"""

from pathlib import Path
from typing import Any

from filelock import FileLock
from mojo.importer import MojoImporter

from maxparity.store.files import cache_folder

_find_spec = MojoImporter.find_spec


def _in_turn(importer: MojoImporter, name: str, folders: list[str] | None, *others: Any) -> Any:
    """Python asks this importer for every module that it finds nowhere else."""
    if not any(next(Path(folder).glob("*.mojo"), None) for folder in folders or ()):
        return _find_spec(importer, name, folders, *others)
    with FileLock(cache_folder() / "mojo-imports.lock"):
        return _find_spec(importer, name, folders, *others)


MojoImporter.find_spec = _in_turn
