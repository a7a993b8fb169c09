"""The folders in the store that hold a part of a model."""

import json
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from maxparity.miniature.shrinking import Settings
from maxparity.store.checkpoints.models import NotCachedError, may_download, wanted_files
from maxparity.store.digests import digest_files, digest_value
from maxparity.store.layout import PARTS


def stored_part(source: Path, recipe: object, store: Path, write: Callable[[Path], None]) -> Path:
    """Make the part once, in a folder of the store that is named by what it is made from."""
    made_from = [recipe, digest_files(source, _small_files(source))]
    folder = store / PARTS / digest_value(made_from)[:32]
    if not folder.exists():
        if not may_download():
            raise NotCachedError("A real run first makes that part of the model.")
        (draft := folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.draft")).mkdir(parents=True)
        try:
            copy_small_files(source, draft)
            write(draft)
            if not folder.exists():  # another run may have been quicker
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _small_files(source: Path) -> list[str]:
    return [name for name in wanted_files(source) if ".safetensors" not in name]


def copy_small_files(source: Path, folder: Path) -> None:
    for name in _small_files(source):
        shutil.copyfile(source / name, folder / name)


def write_json(folder: Path, files: dict[str, Settings]) -> None:
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
