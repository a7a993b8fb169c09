"""Notices when a file that a run rests on is saved."""

from collections.abc import Iterable
from pathlib import Path
from threading import Event

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

QUIET_SECONDS = 0.1  # an editor saves in several steps
_CHANGES = ("created", "modified", "moved", "deleted")
_SCRATCH_ENDINGS = ("__pycache__", "~", "#")


class Saves(FileSystemEventHandler):
    def __init__(self, ignored: Iterable[Path]) -> None:
        self.seen = Event()
        self._ignored = [path.resolve() for path in ignored]
        self._followed: frozenset[Path] = frozenset()
        self._observer = Observer()
        self._observer.start()

    def follow(self, paths: Iterable[Path]) -> None:
        """Add files and folders. A file's folder is watched, since editors replace the file."""
        for path in {path.resolve() for path in paths} - self._followed:
            if path.parent.is_dir():
                self._followed |= {path}
                is_folder = path.is_dir()
                home = path if is_folder else path.parent
                self._observer.schedule(self, str(home), recursive=is_folder)

    def wait(self) -> None:
        self.seen.wait()
        self.seen.clear()
        while self.seen.wait(QUIET_SECONDS):
            self.seen.clear()

    def close(self) -> None:
        self._observer.stop()

    def on_any_event(self, event: FileSystemEvent) -> None:
        paths = (Path(str(path)) for path in (event.src_path, event.dest_path) if path)
        is_change = event.event_type in _CHANGES and not event.is_directory
        if is_change and any(map(self._matters, paths)):
            self.seen.set()

    def _matters(self, path: Path) -> bool:
        if path in self._followed:
            return True
        return any(self._is_source(path, h) for h in self._followed if path.is_relative_to(h))

    def _is_source(self, path: Path, home: Path) -> bool:
        """`out` may lie in the port's folder, and the port in `out`."""
        if any(path.is_relative_to(own) and own.is_relative_to(home) for own in self._ignored):
            return False
        parts = path.relative_to(home).parts
        return not any(part.startswith(".") or part.endswith(_SCRATCH_ENDINGS) for part in parts)
