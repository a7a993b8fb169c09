"""Finds the user's folders and maxparity's own, and writes a file whole or not at all."""

import os
import uuid
from pathlib import Path

from maxparity.errors import NO_ROOM
from maxparity.store.layout import PACKAGE


def user_path(text: str) -> Path:
    """Make a path absolute without following links, which would undo a virtual environment."""
    return Path(os.path.expanduser(text)).absolute()


def workflow_home() -> Path:
    """A wheel carries the workflow inside the package; a checkout has it at the top."""
    packaged = PACKAGE / "_workflow"
    return packaged if packaged.exists() else PACKAGE.parents[1]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "maxparity"


def lend_package(library: Path, python_path: str | None) -> str:
    """Return a PYTHONPATH that gives another interpreter this package, and nothing else."""
    if not (link := library / PACKAGE.name).exists():
        library.mkdir(exist_ok=True)
        link.symlink_to(PACKAGE)
    return os.pathsep.join(filter(None, [str(library), python_path]))


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        problem = f"There is no room to write {path}. Free some, and run again."
        raise OSError(error.errno, problem) from None
    finally:
        partial.unlink(missing_ok=True)
