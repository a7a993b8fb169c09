"""Runs steps as they are ordered, when started with `python -m` and DESCRIPTOR [IMPORTS].

It answers on that descriptor when it is ready, and after each step that succeeds. A reference that
is sent before its first answer is loaded first.
"""

import faulthandler
import gc
import importlib
import logging
import os
import re
import resource
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.abc import MetaPathFinder
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from maxparity.errors import NO_ROOM, InputError, StageError
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Side
from maxparity.pipeline.steps import built
from maxparity.pipeline.workers.file_reads import Watcher
from maxparity.plan.host.installed import installed
from maxparity.plan.reads import has_own_code, is_plain_reference
from maxparity.records.base import Record, RunnerName
from maxparity.records.plan import Candidate, Plan, Reference
from maxparity.store.digests import cache_folder
from maxparity.store.layout import WORK

REFUSAL, READ, PEAK = "refusal.txt", "read.json", ".peak"
NO_SPACE = 4  # an exit status, since no message can be written
IDLE, BUILT, SPENT = b"idle", b"built", b"spent"  # its answers
_NO_TORCH = "transformers without PyTorch"
_PROCESSOR = "preprocessor_config.json"
_CACHE = re.compile(r"MODULAR_(.*_)?(HOME|DIR|PATH)|.*_CACHE_DIR|PYTHONPYCACHEPREFIX")
_MODULES = {
    "reference": ["maxparity.reference.runner", "transformers.modeling_utils"],
    "torch": ["maxparity.candidate.pytorch.runner"],
    "traced": ["maxparity.candidate.traced.runner", "maxparity.candidate.registration"],
    "compiled": ["maxparity.candidate.compiled.runner"],
}


class Order(Record):
    """One step to run."""

    job: Job
    side: Side
    module: str
    function: str
    log: Path
    runs_own_code: bool = False  # of the user's, beside any of the models'

    @property
    def is_shareable(self) -> bool:
        """Say whether its process may serve later steps: it holds no user's code and no GPU."""
        is_plain = is_plain_reference(self.job.plan.reference)
        return self.side == "reference" and is_plain and not self.runs_own_code


def imports_of(plan: Plan, side: Side, runner: RunnerName) -> tuple[str, ...]:
    """List what a step of that side needs, none of which is the user's."""
    if side in ("candidate", "baseline"):
        is_alone = runner != "torch" and not _mentions_torch(plan)
        return (*[_NO_TORCH] * is_alone, *_MODULES[runner], "maxparity.pipeline.protocol")
    return (*_MODULES[side], "maxparity.pipeline.protocol") if side == "reference" else ()


def check_versions(expected: dict[str, str]) -> None:
    """Refuse to work under a key that was made for other libraries."""
    found = installed([name for name in expected if name != "python"])["versions"]
    for name, version in expected.items():
        if found.get(name) != version:
            raise InputError(
                f"The run was planned with {name} {version}, and its job found {found.get(name)}. "
                "Give every node the same environment, then run again."
            )


def _mentions_torch(plan: Plan) -> bool:
    runs = [plan.candidate, *([plan.baseline.run] if plan.baseline and plan.baseline.run else [])]
    sources = (file for run in runs if run.port for file in run.port.snapshot.parent.rglob("*.py"))
    # transformers' processors for images need PyTorch.
    needs = any(run.model.trust_remote_code or _PROCESSOR in run.model.files for run in runs)
    return needs or any(b"torch" in file.read_bytes() for file in sources)


def _import_transformers_alone() -> None:
    """MAX needs none of the code that transformers imports for PyTorch, which takes seconds."""
    if "torch" in sys.modules:  # by a start-up hook. It cannot be imported twice
        return
    os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("transformers")  # it remembers what it found
    finally:
        del sys.modules["torch"]


def run_watched(job: Job, side: str, work: Callable[[Job], None]) -> None:
    """Leave in the scratch folder a list of what the user's code read."""
    model = job.plan.model_of(side)
    if model is None or not has_own_code(model):
        return work(job)
    port = model.port.source if isinstance(model, Candidate) and model.port else None
    watcher = Watcher(port, _covered(job), _caches(job))
    with watcher.watching():
        work(job)
    (job.scratch / READ).write_text(watcher.seen().model_dump_json(), encoding="utf-8")
    return None


def _covered(job: Job) -> list[Path]:
    """List the run's own folders, and transformers' copies of a model's own code."""
    from huggingface_hub.constants import HF_HOME

    copies = Path(os.environ.get("HF_MODULES_CACHE") or Path(HF_HOME, "modules"))
    return [job.plan.out / WORK, job.scratch, *job.entries.values(), copies]


def _caches(job: Job) -> list[Path]:
    """List where the frameworks keep what they have built, and the control that they load."""
    named = (value for name, value in os.environ.items() if _CACHE.fullmatch(name) and value)
    folders = [*map(Path, named), cache_folder(), cache_folder().with_name("modular")]
    control = job.plan.control
    is_apart = control and control.path != job.plan.candidate.model.path
    return [*folders, control.path] if control and is_apart else folders


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _spare_pandas() -> None:
    """pyarrow imports it for its first array, and again only if it is asked for a data frame."""
    with patch.object(sys, "meta_path", [_NoPandas(), *sys.meta_path]):
        pa.array([])


@cache
def _import(*modules: str) -> None:
    # The frameworks make millions of lasting objects, which each collection would visit.
    gc.disable()
    for module in modules:
        _import_transformers_alone() if module == _NO_TORCH else importlib.import_module(module)
    _spare_pandas()
    gc.freeze()
    gc.enable()


@contextmanager
def _measured(file: Path) -> Iterator[None]:
    """Write the step's peak of resident memory, in bytes. A server that it started counts."""
    with suppress(OSError):  # then the peak is that of every step that this process has run
        Path("/proc/self/clear_refs").write_bytes(b"5")
    yield
    own = Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[:1]
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    file.write_bytes(b"%d" % (1024 * max([children, *map(int, own)])))


def _run(order: Order) -> int:
    job = order.job
    with order.log.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        if environment := job.plan.environment(order.side):
            check_versions(environment.versions)
        _import(*imports_of(job.plan, order.side, job.runner))
        work = getattr(importlib.import_module(order.module), order.function)
        logging.info("Running %s", order.function.strip("_").replace("_", " "))
        with _measured(job.scratch / f"{order.function}{PEAK}"):
            run_watched(job, order.side, work)
    except InputError as error:
        traceback.print_exc()
        (job.scratch / REFUSAL).write_text(str(error), encoding="utf-8")
        return 2
    except OSError as error:
        traceback.print_exc()
        return NO_SPACE if error.errno in NO_ROOM else 1
    except StageError as error:  # a traceback would push the cause out of the log's last lines
        print(error, file=sys.stderr)
        return 3
    return 0


def _load_ahead(reference: Reference) -> None:
    from maxparity.reference.runner import KEPT_UP_TO, open_reference

    if reference.model.sizes.parameters < KEPT_UP_TO:
        with suppress(Exception):  # the step that needs it says why it does not load
            open_reference(reference).cast_ahead()


def main(descriptor: str, *imports: str) -> int:
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    os.set_inheritable(int(descriptor), False)
    connection = Connection(int(descriptor))
    _import(*imports)
    if connection.poll():
        _load_ahead(Reference.model_validate_json(connection.recv_bytes()))
    connection.send_bytes(answer := IDLE)
    while answer != SPENT:
        gc.collect()
        order = Order.model_validate_json(connection.recv_bytes())
        if status := _run(order):
            return status
        sys.stdout.flush()
        answer = IDLE if order.is_shareable else BUILT if built.is_kept() else SPENT
        connection.send_bytes(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
