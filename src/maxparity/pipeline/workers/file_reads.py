"""Sees what the user's code opens, maps, lists or looks for in a call, and what no key can hold."""

import inspect
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from importlib.abc import MetaPathFinder
from importlib.util import source_from_cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import CodeType
from typing import Any

from maxparity.patching import Patches
from maxparity.pipeline.workers import native_reads
from maxparity.pipeline.workers.callers import Callers, Owner, UsersCall
from maxparity.records.reads import Kind, Read, Seen

# Python raises no audit event for these calls, so each is wrapped to raise the one named here.
_SILENT = [
    (os, "stat", "stat"),
    (os, "lstat", "stat"),
    (os, "access", "stat"),
    (os, "readlink", "stat"),
    (os, "getcwd", "getcwd"),
    (type(os.environ), "__getitem__", "getenv"),
    (BaseProcess, "start", "os.fork"),
]
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_NETWORK = ("socket.connect", "socket.sendto", "socket.getaddrinfo")
_NO_FILES = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/usr/", "/etc/", "/lib/", "/lib64/", f"{sys.prefix}/", f"{sys.base_prefix}/")
_watchers: list["Watcher"] = []


class Watcher(MetaPathFinder):
    def __init__(self, port: Path | None, covered: list[Path], caches: list[Path]) -> None:
        """What lies in `covered` is in the keys already. Frameworks keep `caches` of their own."""
        self._callers, self._home = Callers(port), os.getcwd()
        self._covered = (*_NO_FILES, *_as_prefixes(covered))
        self._caches = (*_SYSTEM, *_as_prefixes(caches))
        self._passed = native_reads.PassedPaths(self._callers, self._on_passed)
        self._reads: dict[tuple[Kind, str], None] = {}
        self._imports = set(sys.path)
        self._written: set[str] = set()
        self._made: tuple[str, ...] = ()  # folders
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "stat": self._on_stat,
            "getenv": self._on_getenv,
            "getcwd": self._on_getcwd,
            "os.mkdir": self._on_mkdir,
            "os.rename": self._on_rename,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._on_list),
            "ctypes.dlopen": self._on_open,
            "sqlite3.connect": partial(self._on_open, flags=os.O_RDWR),
            **dict.fromkeys(_PROGRAMS, self._on_program),
            **dict.fromkeys(_NETWORK, self._on_network),
        }

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        mapped = native_reads.mapped_files()
        with Patches() as stack:
            _watchers.append(self)
            stack.callback(_watchers.remove, self)
            sys.meta_path.append(self)
            stack.callback(sys.meta_path.remove, self)
            for owner, name, event in _SILENT:
                stack.set(owner, name, _told(getattr(owner, name), event))
            stack.enter_context(self._passed.listening())
            yield
        for file in native_reads.mapped_files() - mapped:
            self._add("content", file, is_frameworks=True)
        for module in filter(inspect.ismodule, list(sys.modules.values())):
            file = vars(module).get("__file__") or ""
            if file and self._callers.owner(file) == Owner.USER and os.path.isfile(file):
                self._add("content", file)
        if not native_reads.IS_AVAILABLE:
            self._reads["unseen", "runs on Python 3.11, where native reads are not seen"] = None

    def seen(self) -> Seen:
        reads = [Read(kind=kind, name=name) for kind, name in self._reads]
        return Seen(reads=reads, written=[r.name for r in reads if r.name in self._written])

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Call it from the function that the code in question called."""
        if event == "exec" and isinstance(arguments[0], CodeType):
            self._passed.follow(arguments[0])
        elif event in self._handlers and (asked := self._callers.request(sys._getframe(1).f_back)):
            self._handlers[event](asked, *arguments)

    def find_spec(self, name: str, folders: Any = None, *_: object) -> None:
        """It is the last finder, so the module is missing."""
        if (asked := self._callers.request(sys._getframe(1))) and not asked.through:
            self._reads["module", name.replace(".", os.sep)] = None
            for folder in set(folders or sys.path) - self._imports:  # the user's code added it
                for ending in ("", ".py"):
                    self._add("presence", Path(folder, name.rpartition(".")[2] + ending))

    def _on_open(self, asked: UsersCall, path: Any = None, _: Any = None, flags: int = 0) -> None:
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._write(path)
        elif not (asked.is_import and Owner.FRAMEWORK in asked.through):
            self._add("content", path, Owner.FRAMEWORK in asked.through)
            if flags & os.O_RDWR:
                self._write(path)

    def _on_stat(self, asked: UsersCall, path: Any = None, *_: object) -> None:
        if not asked.is_import:
            self._add("presence", path, Owner.FRAMEWORK in asked.through)
        if not asked.through and asked.function in ("", "stat", "getsize", "getmtime"):
            self._add("content", path)

    def _on_list(self, asked: UsersCall, path: Any) -> None:
        if not asked.is_import and Owner.FRAMEWORK not in asked.through:
            self._add("listing", "." if path is None else path)

    def _on_getenv(self, asked: UsersCall, _: object, name: Any) -> None:
        if not asked.through and isinstance(name, str | bytes):
            self._reads["variable", os.fsdecode(name)] = None

    def _on_getcwd(self, asked: UsersCall) -> None:
        if not (asked.through or asked.is_import):
            self._reads["directory", ""] = None

    def _on_mkdir(self, _: UsersCall, path: Any, *__: object) -> None:
        if (name := self._name(path)) and not os.path.exists(name):
            self._write(name)
            self._made += (f"{name}{os.sep}",)

    def _on_rename(self, _: UsersCall, __: object, target: Any, *___: object) -> None:
        self._write(target)

    def _on_program(self, asked: UsersCall, *_: object) -> None:
        """MAX starts its compiler, and some libraries ask about the host as they are imported."""
        if not asked.is_import and Owner.FRAMEWORK not in asked.through:
            self._reads["unseen", "starts another program"] = None

    def _on_network(self, asked: UsersCall, first: object, *_: object) -> None:
        if not asked.is_import and getattr(first, "family", None) != socket.AF_UNIX:
            self._reads["unseen", "uses the network"] = None

    def _on_passed(self, path: str, was_written: bool) -> None:
        if was_written:
            self._write(path)
        else:
            self._add("content", path)

    def _write(self, path: Any) -> None:
        self._written.add(self._name(path))

    def _add(self, kind: Kind, path: Any, is_frameworks: bool = False) -> None:
        """A file that the code wrote before it looked at it is no input."""
        if not (name := self._name(path)):
            return
        is_new = (name in self._written and kind != "listing") or name.startswith(self._made)
        if is_new and ("presence", name) not in self._reads:
            return
        whole = os.path.normpath(os.path.join(self._home, name)) + os.sep
        if whole.startswith(self._covered) or self._callers.is_versioned(whole):
            return
        if kind == "presence" and any(own.startswith(whole) for own in self._covered):
            return  # resolving the port's own path looks at each folder above it
        is_cache = whole.startswith(self._caches) or "/.modular" in whole
        if is_frameworks and (is_cache or self._callers.owner(whole) == Owner.LIBRARY):
            return
        if name.encode(errors="ignore") == os.fsencode(name):
            self._reads[kind, name] = None
        else:
            self._reads["unseen", "reads a file whose name is not in UTF-8"] = None

    def _name(self, path: Any) -> str:
        """A relative path stays so, as the next run may start elsewhere. A descriptor has none."""
        if not isinstance(path, str | bytes | os.PathLike) or "\0" in (name := os.fsdecode(path)):
            return ""
        with suppress(ValueError):
            name = source_from_cache(name) if name.endswith(".pyc") else name
        with suppress(FileNotFoundError):
            name = name if os.getcwd() == self._home else os.path.join(os.getcwd(), name)
        return name and str(Path(name))


def _as_prefixes(folders: list[Path]) -> list[str]:
    return [f"{form}{os.sep}" for folder in folders for form in (folder, folder.resolve())]


def _told(function: Callable[..., Any], event: str) -> Callable[..., Any]:
    @wraps(function)
    def told(*arguments: Any, **options: Any) -> Any:
        for watcher in _watchers:
            watcher.on_event(event, arguments)
        return function(*arguments, **options)

    return told


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so a process gets only one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        for watcher in _watchers if event != "sys._getframe" else ():
            watcher.on_event(event, arguments)

    sys.addaudithook(hook)
