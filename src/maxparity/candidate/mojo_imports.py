"""Import this before MAX. It lets only one process at a time import a Mojo module of MAX's.

The first import of MAX after an install compiles one, straight into the file that others load. A
second process would find that file half written.
"""

from typing import Any

from filelock import FileLock
from mojo.importer import MojoImporter

from maxparity.store.files import cache_folder

_find_spec = MojoImporter.find_spec


def _in_turn(importer: MojoImporter, name: str, *others: Any) -> Any:
    if not name.startswith("max."):
        return _find_spec(importer, name, *others)
    with FileLock(cache_folder() / "mojo-imports.lock"):
        return _find_spec(importer, name, *others)


MojoImporter.find_spec = _in_turn
