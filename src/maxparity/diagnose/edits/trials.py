"""Builds the port with an edit and tests it. Edited code may do anything, so it is confined."""

import hashlib
import io
import json
import logging
import math
import os
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from maxparity.candidate.traced.editing import Editor
from maxparity.candidate.traced.runner import TracedModel
from maxparity.diagnose import budget
from maxparity.patching import Patches
from maxparity.records.evidence.edits import TextEdit
from maxparity.stacks import callers

Load = Callable[[], AbstractContextManager[TracedModel]]
Test = Callable[[TracedModel], float]  # gives the error in limits, so at most 1 is a pass

_CHANGES_A_FILE = {"os.remove", "os.rmdir", "os.rename", "os.truncate", "os.chmod", "shutil.rmtree"}
_LEAVES_THE_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.kill", "socket.connect"}
_log = logging.getLogger(__name__)
_writable: list[Path] = []  # the one folder, while edited code runs


class TooLong(BaseException):
    """The port's own `except Exception` must not catch it."""


class Trials:
    def __init__(self, load: Load, editor: Editor, scratch: Path) -> None:
        """A process that finds an earlier one's `scratch` goes on where that one crashed."""
        self._load, self._editor, self._scratch = load, editor, scratch
        self._journal = scratch / "trials.jsonl"
        self._journal.touch()
        self._errors = dict(map(json.loads, self._journal.read_bytes().splitlines()))
        self._seconds, self.own_error = 0.0, math.nan

    def __len__(self) -> int:
        return len(self._errors)

    def unedited(self, test: Test) -> float:
        """Run it first, as it sets how long a trial may take."""
        started = time.monotonic()
        self.own_error = self.run(None, test)
        self._seconds = budget.TRIAL_TIMES * (time.monotonic() - started + 0.5)
        return self.own_error

    def error(self, edit: TextEdit, test: Test) -> float:
        """Return NaN if the port does not build or does not run."""
        key = hashlib.sha256(edit.model_dump_json().encode()).hexdigest()
        if key not in self._errors:
            self._note(key, math.nan)
            self._note(key, self.run(edit, test, self._seconds))
        return float(self._errors[key])

    def run(self, edit: TextEdit | None, test: Test, seconds: float = 0) -> float:
        editing = self._editor.edited(edit) if edit else nullcontext()
        try:
            with confined(self._scratch, seconds), editing, self._load() as model:
                return test(model)
        except (Exception, SystemExit, TooLong) as error:
            _log.info("The port does not run: %s", type(error).__name__)  # a bundle has the log
            return math.nan

    def functions_run(self, edit: TextEdit | None, test: Test) -> set[tuple[str, str]]:
        """Return the file and the qualified name of each."""
        found: set[tuple[str, str]] = set()

        def note(frame: FrameType, *_: object) -> None:
            found.add((frame.f_code.co_filename, frame.f_code.co_qualname))

        with Patches() as patches:
            patches.callback(sys.settrace, sys.gettrace())
            sys.settrace(note)
            self.run(edit, test)
        return found

    def _note(self, key: str, error: float) -> None:
        self._errors[key] = error
        with self._journal.open("a", encoding="utf-8") as file:
            print(json.dumps([key, error]), file=file)


@contextmanager
def confined(folder: Path, seconds: float) -> Iterator[None]:
    """Bound the time, unless that is 0, and the memory. Python may change no file elsewhere."""

    def interrupt(*_: object) -> None:
        """MLIR imports from native code, where an exception ends the process."""
        if not any("importlib" in frame.f_code.co_filename for frame in callers()):
            raise TooLong

    _watch_events()
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    most = psutil.Process().memory_info().data + psutil.virtual_memory().available
    with Patches() as patches:
        patches.set(tempfile, "tempdir", str(folder))
        patches.callback(logging.disable, logging.NOTSET)
        logging.disable(logging.ERROR)
        patches.enter_context(redirect_stdout(io.StringIO()))  # MAX prints a graph that it refuses
        if limits[0] == resource.RLIM_INFINITY and seconds:
            patches.callback(resource.setrlimit, resource.RLIMIT_DATA, limits)
            resource.setrlimit(resource.RLIMIT_DATA, (most, limits[1]))
        patches.callback(_writable.clear)
        _writable.append(folder.resolve())
        patches.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
        patches.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
        yield


@cache
def _watch_events() -> None:
    sys.addaudithook(_refuse_changes)


def _refuse_changes(event: str, arguments: tuple[Any, ...]) -> None:
    if not _writable:
        return
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in _CHANGES_A_FILE:
        named = arguments[: 2 if event == "os.rename" else 1]
        paths = [Path(os.fsdecode(own)).resolve() for own in named if not isinstance(own, int)]
        if all(path.is_relative_to(_writable[0]) or str(path) == os.devnull for path in paths):
            return
    elif event not in _LEAVES_THE_PROCESS:
        return
    raise PermissionError(f"An edited port may not do this: {event} {arguments[0]}")
