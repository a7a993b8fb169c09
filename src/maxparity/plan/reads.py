"""What the user's code loads and reads outside its snapshot, as part of the keys.

That is known only once the code has run. So the store lists each file and variable with the
digest that it had when it was first read, and a key holds those that differ from it now. An
edit changes the key, undoing it restores the key, and learning of a file changes nothing.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from maxparity.records.plan import Candidate, Reference
from maxparity.store.digests import digest_files, digest_value, write_atomically
from maxparity.store.layout import READS

Model = TypeVar("Model", Candidate, Reference)
VARIABLE, _MODULE = "$", "module:"  # how a name begins. Any other is a file's path
_UNSURE = "written while it was in use"


def has_own_code(model: Candidate | Reference) -> bool:
    return model.model.trust_remote_code or (isinstance(model, Candidate) and bool(model.port))


def is_plain_reference(reference: Reference) -> bool:
    return reference.devices == "cpu" and not has_own_code(reference)


def with_changes(model: Model, store: Path) -> Model:
    first = _first_read(model, store)
    now = _digests(model, first)
    return model.model_copy(update={"changed": {n: now[n] for n in first if now[n] != first[n]}})


def note_reads(model: Candidate | Reference, store: Path, read: Iterable[str], since: int) -> None:
    """Add what a step read. `since` is when it began, in nanoseconds."""
    path = _list_of(model, store)
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock"), mode=0o666):
        first = _first_read(model, store)
        new = _digests(model, {_name(model, item) for item in read} - first.keys())
        for name in new:
            if (file := _file(model, name)) and file.stat().st_ctime_ns > since:
                new[name] = _UNSURE
        write_atomically(path, json.dumps(first | new).encode())


def edited_since_planned(model: Candidate | Reference, store: Path) -> list[str]:
    """Variables are left out: a job on a cluster has other values than the plan's host."""
    planned = _first_read(model, store) | model.changed
    now = _digests(model, planned)
    files = (name for name in planned if not name.startswith(VARIABLE))
    return [
        name.removeprefix(_MODULE) for name in files if planned[name] not in (now[name], _UNSURE)
    ]


def files_read(model: Candidate | Reference, store: Path) -> list[Path]:
    return list(filter(None, (_file(model, name) for name in _first_read(model, store))))


def _list_of(model: Candidate | Reference, store: Path) -> Path:
    port = model.port.digest if isinstance(model, Candidate) and model.port else None
    remote = model.model.files if model.model.trust_remote_code else None
    return store / READS / f"of-{digest_value([type(model).__name__, port, remote])[:32]}.json"


def _first_read(model: Candidate | Reference, store: Path) -> dict[str, str]:
    path = _list_of(model, store)
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _name(model: Candidate | Reference, item: str) -> str:
    """Name a module's file by where imports find it, since another PYTHONPATH gives another."""
    for folder in sorted(model.environment.paths, reverse=True):
        if Path(item).is_relative_to(folder):
            name = f"{_MODULE}{Path(item).relative_to(folder)}"
            return name if _file(model, name) == Path(item) else item
    return item


def _file(model: Candidate | Reference, name: str) -> Path | None:
    paths = [] if name.startswith(VARIABLE) else [Path(name).absolute()]
    if name.startswith(_MODULE):
        paths = [folder / name.removeprefix(_MODULE) for folder in model.environment.paths]
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.R_OK)), None)


def _digests(model: Candidate | Reference, names: Iterable[str]) -> dict[str, str]:
    files = {name: _file(model, name) for name in names}
    digests = digest_files(Path("/"), [str(file) for file in files.values() if file])
    return {
        name: digest_value(os.environ.get(name[1:]))
        if name.startswith(VARIABLE)
        else digests.get(str(file), "absent")
        for name, file in files.items()
    }
