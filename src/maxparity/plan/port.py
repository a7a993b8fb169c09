"""Snapshots the user's code, so that an edit during a run cannot reach a stored result."""

import ast
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path

from maxparity.errors import InputError
from maxparity.records.plan import Port
from maxparity.records.verdict import PortFiles
from maxparity.store.digests import digest_file, digest_value
from maxparity.store.files import user_path
from maxparity.store.layout import WORK

MAX_BYTES = 256 << 20


def find_port(key: str, text: str) -> Path:
    """Accept what `max serve` does: a folder, `folder:module`, or a module's file."""
    for spelling in (text, text.replace(":", "/")):
        path = Path(os.path.normpath(user_path(spelling)))
        if path.name == "__init__.py":
            path = path.parent
        for found in (path, Path(f"{path}.py")):
            if found.is_dir() or (found.suffix == ".py" and found.is_file()):
                return found
    raise InputError(f"{key}: there is no folder or Python file at '{text}'. Check the path.")


def snapshot_port(source: Path, snapshots: Path, skip: list[Path]) -> Port:
    """Copy the port, and the modules beside it that it imports, and digest the copy."""
    draft = snapshots / f".{uuid.uuid4().hex}"
    files = port_files(source, skip)
    if not files or sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise InputError(
            f"{source} is empty or holds more than {MAX_BYTES >> 20} MiB. "
            "Name the port's own package, and keep checkpoints outside it."
        )
    digests = {}
    for file in files:
        copy = draft / file.relative_to(source.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        digests[os.path.relpath(file, source)] = digest_file(copy)
    digest = digest_value(digests)
    folder = snapshots / digest[:16]
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    port = Port(source=source, snapshot=folder / source.name.removesuffix(".py"), digest=digest)
    commit, is_modified = _commit_of(source, files)
    listed = PortFiles(
        name=source.name,
        digest=digest,
        files={os.path.normpath(f"{source.name}/{name}"): own for name, own in digests.items()},
        commit=commit,
        is_modified=is_modified,
    )
    _listing(port).write_text(listed.model_dump_json(), encoding="utf-8")
    return port


def files_of(port: Port) -> PortFiles:
    """Say what was copied, and from which commit."""
    return PortFiles.model_validate_json(_listing(port).read_bytes())


def port_folder(port: Path) -> Path:
    """Name the folder inside which a patch applies. That of a single file is its parent."""
    return port if port.is_dir() else port.parent


def checked_files(port: Port) -> dict[str, bytes]:
    """Read the port's Python as it was copied, by the names that a patch gives the files."""
    folder = port_folder(port.snapshot)
    files = (file for file in folder.rglob("*.py") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def _listing(port: Port) -> Path:
    return port.snapshot.parent.with_suffix(".json")


def port_files(source: Path, skip: list[Path]) -> list[Path]:
    """MAX puts the port's parent on `sys.path`, so its neighbours can be imported too."""
    seen, queue, files = {source}, [source], []
    while queue:
        for file in _files(queue.pop(), skip):
            files.append(file)
            for name in _imports(file):
                for neighbour in (source.parent / name, source.parent / f"{name}.py"):
                    is_code = neighbour.is_file() or any(neighbour.glob("*.py"))
                    if is_code and neighbour not in seen:
                        seen.add(neighbour)
                        queue.append(neighbour)
    return files


def _files(path: Path, skip: list[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path not in skip:
        for child in sorted(path.iterdir()):
            is_hidden = child.name.startswith(".") or child.name.endswith(("__pycache__", "~"))
            if not is_hidden and not (child / WORK).is_dir():  # or it is some run's folder
                yield from _files(child, skip)


def _imports(file: Path) -> Iterator[str]:
    if file.suffix != ".py":
        return
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # preflight reports it, with the line
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.split(".")[0]


def _commit_of(source: Path, files: list[Path]) -> tuple[str | None, bool]:
    """Return the commit, if there is a repository, and whether some file is not as it has it."""
    folder = port_folder(source)
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return None, False
    # It fails on a file outside the repository, which the commit cannot hold.
    paths = [file.resolve() for file in files]
    changed = _git(folder, "status", "--porcelain", "--ignored", "-uall", "--", *paths)
    deleted = _git(folder, "diff", "--name-only", "--diff-filter=D", commit, "--", source.resolve())
    return commit, (changed, deleted) != ("", "")


def _git(folder: Path, *words: str | Path) -> str | None:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *words]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace").strip()
