"""Which entries of a store are still in use, and the removal of the rest."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from maxparity.errors import InputError
from maxparity.records.plan import Finished, Plan
from maxparity.store import layout, migrations
from maxparity.store.digests import digest_value
from maxparity.store.entries import MANIFEST, Entry, Manifest, entries_of
from maxparity.store.files import write_atomically

_LOCK = ".lock"
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.[0-9a-f]+\.draft")
_KEY = re.compile("[0-9a-f]{32}")
_RECORDS = f"{layout.RUNS}/*-{'[0-9a-f]' * 32}.json"
_PART_CONFIG = b'{\n "'  # how a part's config.json begins. transformers indents by two
_VALIDATIONS = ("validate_comparator", "validate_compiled")  # they serve every port


@contextmanager
def in_use(store: Path, alone: bool = False) -> Iterator[None]:
    """Runs share this lock, and a collection takes it alone."""
    store.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(store / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            raise InputError(f"A run is using {store}. Try again when it has ended.") from None
        yield
    finally:
        os.close(descriptor)


def reserve(started: Finished) -> None:
    """Keep an unfinished run's entries from a collection, so that it can resume."""
    (started.plan.store / layout.RUNS).mkdir(exist_ok=True)
    write_atomically(_record("unfinished", started.plan), started.model_dump_json().encode())


def register(finished: Finished) -> None:
    """Note which entries the run in this folder rests on, in place of its earlier ones."""
    plan, text = finished.plan, finished.model_dump_json().encode()
    write_atomically(plan.out / layout.WORK / layout.FINISHED, text)
    with suppress(PermissionError):  # another's store may be for reading only
        (plan.store / layout.RUNS).mkdir(exist_ok=True)
        write_atomically(_record("run", plan), text)
        _record("unfinished", plan).unlink(missing_ok=True)


def _record(kind: str, plan: Plan) -> Path:
    return plan.store / layout.RUNS / f"{kind}-{digest_value(str(plan.out))[:32]}.json"


def is_store(folder: Path) -> bool:
    return any(folder.glob(_RECORDS)) or any(map(_is_ours, folder.glob("*/*")))


def garbage(store: Path, everything: bool) -> dict[Path, int]:
    """Return the entries and drafts that can go, with their sizes."""
    used = set() if everything else _used(store)
    return {
        folder: sum(file.lstat().st_size for file in folder.rglob("*"))
        for folder in sorted(store.glob("*/*"))
        if _is_ours(folder) and (folder.parent.name, folder.name) not in used
        if everything or folder.parent.name not in _VALIDATIONS or _DRAFT.fullmatch(folder.name)
    }


def remove(folder: Path) -> None:
    """Rename first, so that an interruption leaves a draft and not half an entry."""
    is_draft = _DRAFT.fullmatch(folder.name)
    shutil.rmtree(
        folder if is_draft else folder.rename(folder.with_name(f".{folder.name}.0.draft"))
    )


def _is_ours(folder: Path) -> bool:
    """Other programs name folders by a digest too, so an entry has to say that it is this one."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    if not _KEY.fullmatch(folder.name):
        return bool(_DRAFT.fullmatch(folder.name))
    try:
        if folder.parent.name == layout.PARTS:
            return (folder / "config.json").read_bytes().startswith(_PART_CONFIG)
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return False
    stage = migrations.folder_of(manifest.stage, manifest.format)
    return Entry(folder.parents[1], stage, manifest.key).path == folder


def _used(store: Path) -> set[tuple[str, str]]:
    used: set[tuple[str, str]] = set()
    for path in store.glob(_RECORDS):
        try:
            run = migrations.load_json(Finished, path.read_bytes())
        except ValueError:
            raise InputError(
                f"{path} is damaged, so the entries that its run needs are unknown, and nothing "
                "was removed. Repeat that run, or delete the file to give its entries up."
            ) from None
        try:
            run.plan.out.stat()
        except FileNotFoundError:
            if run.plan.store.absolute() == store.absolute():  # else both were moved
                continue
        except PermissionError:
            pass  # someone else's run, so it may well be there
        models = (run.plan.candidate.model, run.plan.reference.model)
        used.update((layout.PARTS, model.path.name) for model in models)
        used.update((entry.path.parent.name, entry.key) for entry in entries_of(run).values())
    return used
