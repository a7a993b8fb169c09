"""What runs in a worker's process, and the messages that pass between it and the run."""

import atexit
import faulthandler
import gc
import importlib
import io
import logging
import os
import pickle
import re
import resource
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol, TypeVar, cast

from maxparity.errors import NO_ROOM, InputError, StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.workers.file_reads import Watcher
from maxparity.plan.host.installed import installed
from maxparity.plan.reads import has_own_code
from maxparity.records.plan import Candidate
from maxparity.records.reads import Seen
from maxparity.store.files import cache_folder
from maxparity.store.layout import PATCHED, WORK

P = ParamSpec("P")
T = TypeVar("T")
# Whose interpreter runs a call. The workflow's own holds no model, and talks to servers.
Side = Literal["reference", "candidate", "baseline", "workflow"]
_CACHE = re.compile(r"MODULAR_(.*_)?(HOME|DIR|PATH)|.*_CACHE_DIR|PYTHONPYCACHEPREFIX")


class Call(NamedTuple):
    job: Job
    side: Side
    work: partial[Any]
    ends_process: bool = False  # it leaves something there that no later call may meet
    is_stored: bool = True  # under a key, which names the versions of the libraries


class Returned(NamedTuple):
    value: Any
    seen: Seen | None = None  # what the user's code read
    peak_bytes: int | None = None


class Raised(NamedTuple):
    refusal: str | None  # None for a crash, which the log explains


class Question(NamedTuple):
    """Work for the reference, on which the call waits."""

    work: partial[Any]


class Channel(Protocol):
    def send(self, item: Any) -> None: ...
    def receive(self) -> Any: ...


_channel: Channel | None = None  # to the run, if this process is a worker


def serve(channel: Channel, imports: list[str], output: str) -> None:
    """Import those modules ahead of the first call, then answer calls until None arrives.

    The file `output` has what the process writes until then, and is removed if that goes well.
    """
    global _channel
    _channel = channel
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    # The frameworks make millions of lasting objects, which each collection would visit.
    gc.disable()
    for module in imports:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    os.unlink(output)
    for log, call in iter(channel.receive, None):
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        channel.send(_answer(pickle.loads(call)))
        gc.collect()
    atexit._run_exitfuncs()  # they remove what the port left behind, and the guard will not wait


def perform(call: Call) -> Returned:
    """Do the work in this process, and see what the user's code reads meanwhile."""
    model = call.job.plan.model_of(call.side)
    if model is None or not has_own_code(model):
        return Returned(call.work())
    port = model.port if isinstance(model, Candidate) else None
    if port and port.source.parent.match(PATCHED):
        # MAX looks there last, and would load the unpatched port if that is installed.
        sys.path.insert(0, str(port.snapshot.parent))
    watcher = Watcher(port.source if port else None, _covered(call.job), _caches(call.job))
    with watcher.watching():
        value = call.work()
    return Returned(value, watcher.seen())


def ask_reference(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Have the reference's worker call it, from inside the call of another worker."""
    work = partial(function, *arguments, **options)
    if _channel is None:
        return work()
    _channel.send(pack(Question(work)))
    return cast(T, pickle.loads(_channel.receive()))


def pack(message: object) -> bytes:
    packed = io.BytesIO()
    _Pickler(packed, protocol=5).dump(message)
    return packed.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """The module that defines a path differs between versions of Python."""
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(name: str) -> Path:
    return Path(name)


def _answer(call: Call) -> bytes:
    try:
        if call.is_stored and (environment := call.job.plan.environment(call.side)):
            _check_versions(environment.versions)
        logging.info("Running %s", call.work.func.__name__.strip("_").replace("_", " "))
        with suppress(OSError):  # then the peak is that of every call that this process has had
            Path("/proc/self/clear_refs").write_bytes(b"5")
        returned = perform(call)
        sys.stdout.flush()
        return pack(returned._replace(peak_bytes=_peak_bytes()))
    except Exception as error:
        with suppress(OSError):  # the log may be on the disk that is full
            sys.stdout.flush()
            if isinstance(error, StageError):  # a traceback would push it out of the last lines
                print(error, file=sys.stderr)
            else:
                traceback.print_exc()
        return pack(Raised(_refusal(error, call.job)))
    except SystemExit as ended:  # execnet would keep the process alive
        print(ended, file=sys.stderr)
        os._exit(ended.code if isinstance(ended.code, int) else 1)


def _refusal(error: Exception, job: Job) -> str | None:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return (
            f"{job.stage} found no room on the disk of {job.plan.store}, and stored nothing. "
            "Free some, with `maxparity gc` for one, and run again to resume."
        )
    return str(error) if isinstance(error, InputError) else None


def _check_versions(expected: dict[str, str]) -> None:
    """Refuse to work under a key that was made for other libraries."""
    found = installed([name for name in expected if name != "python"])["versions"]
    for name, version in expected.items():
        if found.get(name) != version:
            raise InputError(
                f"The run was planned with {name} {version}, and its job found {found.get(name)}. "
                "Give every node the same environment, then run again."
            )


def _peak_bytes() -> int:
    """Return the peak of resident memory. A server that the call started counts."""
    own = Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[:1]
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return 1024 * max([children, *map(int, own)])


def _covered(job: Job) -> list[Path]:
    """List the run's own folders, and transformers' copies of a model's own code."""
    from huggingface_hub.constants import HF_HOME

    copies = Path(os.environ.get("HF_MODULES_CACHE") or Path(HF_HOME, "modules"))
    return [job.plan.out / WORK, job.scratch, *job.inputs.values(), copies]


def _caches(job: Job) -> list[Path]:
    """List where the frameworks keep what they have built, and the control that they load."""
    named = (value for name, value in os.environ.items() if _CACHE.fullmatch(name) and value)
    folders = [*map(Path, named), cache_folder(), cache_folder().with_name("modular")]
    control = job.plan.control
    is_apart = control and control.path != job.plan.candidate.model.path
    return [*folders, control.path] if control and is_apart else folders
