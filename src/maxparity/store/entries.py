"""Entries of the store: `<store>/<stage>/<key>/`, whole or absent."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from maxparity.errors import DamagedEntryError
from maxparity.records.base import FORMAT, Record, RunnerName
from maxparity.records.plan import Finished
from maxparity.store import migrations
from maxparity.store.digests import digest_files

MANIFEST = "manifest.json"
LOG = "log.txt"


class Manifest(Record):
    format: int = FORMAT
    stage: str
    key: str
    inputs: dict[str, Any]  # everything that the key digests
    run_id: str
    seconds: float
    runner: RunnerName | None = None  # what ran the candidate, if the stage concerns it
    hardware: list[str] = []  # of the host that built it
    peak_bytes: int | None = None  # resident in its largest process, mapped files included
    slurm_job: str | None = None
    slurm_node: str | None = None
    files: dict[str, str] = {}  # name -> SHA-256


class Entry:
    def __init__(self, store: Path, stage: str, key: str) -> None:
        self.stage, self.key = stage, key
        self.path = store / stage / key

    def manifest(self) -> Manifest:
        return Manifest.model_validate_json((self.path / MANIFEST).read_bytes())

    def verify(self) -> bool:
        """Say whether the entry exists. Raise if it does and differs from its manifest."""
        if not self.path.is_dir():
            return False
        try:
            expected = self.manifest().files
            found = digest_files(self.path, expected)
        except FileNotFoundError as error:
            raise DamagedEntryError(f"{error.filename} is missing.") from None
        except ValidationError:
            raise DamagedEntryError(f"{self.path / MANIFEST} is unreadable.") from None
        for name, digest in expected.items():
            if found[name] != digest:
                raise DamagedEntryError(f"{self.path / name} differs from its manifest.")
        return True

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the key. The lock is the operating system's, so it ends with its process.

        `on_wait` is called again and again while another holds it, and may raise to give up.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_name(f".{self.key}.lock"), mode=0o666)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.25)
            except Timeout:
                on_wait()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield an empty sibling folder, which is removed unless published. Hold the lock."""
        for abandoned in self.path.parent.glob(f".{self.key}.*.draft"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = self._sibling()
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, draft: Path, manifest: Manifest) -> None:
        files = (path for path in draft.rglob("*") if path.is_file())
        names = [path.relative_to(draft).as_posix() for path in files]
        digests = digest_files(draft, names, moves_to=self.path)
        text = manifest.model_copy(update={"files": digests}).model_dump_json(indent=1)
        (draft / MANIFEST).write_text(text, encoding="utf-8")
        replaced = self._sibling()
        if self.path.exists():
            self.path.rename(replaced)
        draft.rename(self.path)
        shutil.rmtree(replaced, ignore_errors=True)

    def _sibling(self) -> Path:
        return self.path.with_name(f".{self.key}.{uuid.uuid4().hex}.draft")


def entries_of(run: Finished) -> dict[str, Entry]:
    """Give each stage of a run its entry, wherever the run's format keeps it."""
    return {
        stage: Entry(run.plan.store, migrations.folder_of(stage, run.plan.format), key)
        for stage, key in run.keys.items()
    }
