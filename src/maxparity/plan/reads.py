"""What the user's code loads and reads outside its snapshot, as part of the keys.

That is known only once the code has run. So the store lists each thing with the state that it had
when it was first read, and a key holds those that differ from it now. An edit changes the key,
undoing it restores the key, and learning of a file changes nothing.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import ValidationError

from maxparity.records.plan import Candidate, Reference
from maxparity.records.reads import FirstRead, Read, ReadList, Seen
from maxparity.store.checkpoints.models import has_code_elsewhere, other_weights
from maxparity.store.digests import digest_files, digest_value
from maxparity.store.files import write_atomically
from maxparity.store.layout import READS, RUNS

Model = TypeVar("Model", Candidate, Reference)
_OF_PATHS = ("content", "presence", "listing")
_EPOCH = "epoch"
_UNSURE = "written while it was in use"


def has_own_code(model: Candidate | Reference) -> bool:
    return model.model.trust_remote_code or (isinstance(model, Candidate) and bool(model.port))


def is_plain_reference(reference: Reference) -> bool:
    return reference.devices == "cpu" and not has_own_code(reference)


def with_changes(model: Model, store: Path) -> Model:
    listed = _load(model, store) or ReadList(items=[], epoch=uuid.uuid4().hex)
    first = dict.fromkeys(_loaded_by_max(model), "") | {i.read: i.state for i in listed.items}
    now = _states(model, list(first))
    changed = {str(read): now[read] for read in first if now[read] != first[read]}
    changed |= {_EPOCH: listed.epoch} if listed.epoch else {}
    return model.model_copy(update={"changed": changed})


def note_reads(model: Candidate | Reference, store: Path, seen: Seen, since: int) -> None:
    """Add what a step read. `since` is when it began, in nanoseconds."""
    path, in_keys = _list_of(model, store), set(_loaded_by_max(model))
    in_keys |= {Read(kind="content", name=name, root="model") for name in model.model.files}
    is_written = {_placed(model, read): read.name in seen.written for read in seen.reads}
    if has_code_elsewhere(model.model):  # transformers fetches it, before any of it runs
        is_written[Read(kind="unseen", name="comes from another repository")] = False
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock"), mode=0o666):
        listed = _load(model, store)
        epoch = (listed and listed.epoch) or model.changed.get(_EPOCH, "")
        if not (listed or epoch):  # it was lost during this run
            epoch = uuid.uuid4().hex
        items = {item.read: item for item in listed.items} if listed else {}
        new = [read for read in is_written if read not in items and read not in in_keys]
        for read, state in _states(model, new).items():
            is_sure = is_written[read] or not _has_changed_since(model, read, since)
            items[read] = FirstRead(read=read, state=state if is_sure else _UNSURE)
        for read in (read for read in items if is_written.get(read)):
            items[read] = items[read].model_copy(update={"is_written": True})
        text = ReadList(items=list(items.values()), epoch=epoch).model_dump_json()
        write_atomically(path, text.encode())
        _receipt_of(path).parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            _receipt_of(path).touch(exist_ok=False)


def edited_since_planned(model: Candidate | Reference, store: Path) -> list[str]:
    """Only files count: a job on a cluster has other variables, and a run adds to folders."""
    planned = dict.fromkeys(_loaded_by_max(model), "") | {
        item.read: item.state
        for item in _items(model, store)
        if item.read.kind in ("content", "presence") and not item.is_written
    }
    return [
        read.name
        for read, now in _states(model, list(planned)).items()
        if model.changed.get(str(read), planned[read]) not in (now, _UNSURE)
    ]


def paths_read(model: Candidate | Reference, store: Path) -> list[Path]:
    """List the files, present or not, and the listed folders that a run rests on."""
    reads = [item.read for item in _items(model, store) if not item.is_written]
    paths = {read: _path(model, read) for read in reads if read.kind in _OF_PATHS}
    return [
        path for read, path in paths.items() if read.kind == "listing" or not os.path.isdir(path)
    ]


def why_not_reused(model: Candidate | Reference, store: Path) -> list[str]:
    return [item.read.name for item in _items(model, store) if item.read.kind == "unseen"]


def _loaded_by_max(model: Candidate | Reference) -> list[Read]:
    if not isinstance(model, Candidate) or model.backend != "max":
        return []
    names = other_weights(model.model, str(model.max_args.get("subfolder") or ""))
    return [Read(kind="content", name=name, root="model") for name in names]


def _list_of(model: Candidate | Reference, store: Path) -> Path:
    port = model.port.digest if isinstance(model, Candidate) and model.port else None
    remote = model.model.files if model.model.trust_remote_code else None
    whose = [ReadList.__name__, type(model).__name__, port, remote]
    return store / READS / f"of-{digest_value(whose)[:32]}.json"


def _receipt_of(path: Path) -> Path:
    """Name the file, in another folder, that tells a deleted list from one never written."""
    return path.parents[1] / RUNS / f".{path.stem}"


def _load(model: Candidate | Reference, store: Path) -> ReadList | None:
    """Return None if the list is lost, so that what the stored results rest on is unknown."""
    path = _list_of(model, store)
    had_one = _receipt_of(path).exists()
    try:
        return ReadList.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None if had_one else ReadList(items=[], epoch="")
    except ValidationError:
        return None


def _items(model: Candidate | Reference, store: Path) -> list[FirstRead]:
    return listed.items if (listed := _load(model, store)) else []


def _placed(model: Candidate | Reference, read: Read) -> Read:
    """Name a path by the checkpoint or by where imports find it, as the next run may move them."""
    if read.kind not in _OF_PATHS:
        return read
    path = Path(read.name)
    for home in (model.model.path, model.model.path.resolve()):
        if path.is_relative_to(home):
            return Read(kind=read.kind, name=str(path.relative_to(home)), root="model")
    for home in sorted(model.environment.paths, reverse=True):
        if read.kind == "content" and path.is_relative_to(home):
            placed = Read(kind=read.kind, name=str(path.relative_to(home)), root="imports")
            return placed if _path(model, placed) == path else read
    return read


def _path(model: Candidate | Reference, read: Read) -> Path:
    if read.root == "imports":
        paths = [folder / read.name for folder in model.environment.paths]
        return next(filter(os.path.isfile, paths), paths[0])
    return model.model.path / read.name if read.root == "model" else Path(read.name).absolute()


def _has_changed_since(model: Candidate | Reference, read: Read, since: int) -> bool:
    path = _path(model, read)
    is_there = os.path.isdir(path) if read.kind == "listing" else os.path.isfile(path)
    return read.kind in _OF_PATHS and is_there and path.stat().st_ctime_ns > since


def _states(model: Candidate | Reference, reads: list[Read]) -> dict[Read, str]:
    paths = {read: str(_path(model, read)) for read in reads if read.kind == "content"}
    files = {path for path in paths.values() if os.path.isfile(path) and os.access(path, os.R_OK)}
    digests = digest_files(Path("/"), files)
    return {
        read: digests.get(paths[read], "absent") if read in paths else _state(model, read)
        for read in reads
    }


def _state(model: Candidate | Reference, read: Read) -> str:
    match read.kind:
        case "presence":
            path = _path(model, read)
            target = os.readlink(path) if os.path.islink(path) else None
            return digest_value([os.path.exists(path), os.path.isdir(path), target])
        case "listing":
            with suppress(OSError):
                return digest_value(sorted({*os.listdir(_path(model, read))} - {"__pycache__"}))
            return "absent"
        case "module":
            paths = (folder / read.name for folder in model.environment.paths)
            return str(any(os.path.isdir(p) or os.path.isfile(f"{p}.py") for p in paths))
        case "variable":
            return digest_value(os.environ.get(read.name))
        case "directory":
            return digest_value(os.getcwd())
    return uuid.uuid4().hex  # what is unseen may differ each time
