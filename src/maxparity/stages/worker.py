"""Runs one step: `python -m maxparity.stages.worker JOB_FILE SIDE MODULE FUNCTION`."""

import faulthandler
import gc
import importlib
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from maxparity.errors import NO_ROOM, InputError, StageError
from maxparity.plan.installed import installed
from maxparity.plan.reads import has_own_code
from maxparity.records.plan import Plan
from maxparity.runners.opening import opener
from maxparity.stages.job import Job
from maxparity.stages.watching import watching
from maxparity.store.layout import WORK

REFUSAL, READ = "refusal.txt", "read.json"
NO_SPACE = 4  # an exit status, since no message can be written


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
    is_remote = any(run.model.trust_remote_code for run in runs)
    return is_remote or any(b"torch" in file.read_bytes() for file in sources)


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
    with watching([job.plan.out / WORK, job.plan.store, model.model.path]) as read:
        work(job)
    (job.scratch / READ).write_text(json.dumps(sorted(read)), encoding="utf-8")
    return None


def main(job_file: str, side: str, module: str, function: str) -> int:
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    job = Job.model_validate_json(Path(job_file).read_bytes())
    try:
        if environment := job.plan.environment(side):
            check_versions(environment.versions)
        # The frameworks make millions of lasting objects, which each collection would visit.
        gc.disable()
        if side in ("candidate", "baseline"):
            if job.runner != "torch" and not _mentions_torch(job.plan):
                _import_transformers_alone()
            opener(job.runner)
        elif side == "reference":
            importlib.import_module("maxparity.reference.runner")
        work = getattr(importlib.import_module(module), function)
        gc.freeze()
        gc.enable()
        run_watched(job, side, work)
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


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
