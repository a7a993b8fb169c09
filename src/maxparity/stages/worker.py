"""Runs one step: `python -m maxparity.stages.worker JOB_FILE SIDE MODULE FUNCTION`."""

import faulthandler
import importlib
import logging
import sys
import traceback
from pathlib import Path

from maxparity.errors import InputError
from maxparity.plan.installed import installed
from maxparity.stages.job import Job

REFUSAL = "refusal.txt"


def check_versions(expected: dict[str, str]) -> None:
    """Refuse to work under a key that was made for other libraries."""
    found = installed([name for name in expected if name != "python"])["versions"]
    for name, version in expected.items():
        if found.get(name) != version:
            raise InputError(
                f"The run was planned with {name} {version}, and its job found {found.get(name)}. "
                "Give every node the same environment, then run again."
            )


def main(job_file: str, side: str, module: str, function: str) -> int:
    faulthandler.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    job = Job.model_validate_json(Path(job_file).read_bytes())
    try:
        if side != "workflow":
            check_versions(getattr(job.plan, side).environment.versions)
        getattr(importlib.import_module(module), function)(job)
    except InputError as error:
        traceback.print_exc()
        (job.scratch / REFUSAL).write_text(str(error), encoding="utf-8")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
