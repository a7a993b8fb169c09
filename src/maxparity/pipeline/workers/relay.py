"""Hands a job to the process that started the run, which has its imports done.

Each of Snakemake's jobs starts an interpreter, so this imports only the standard library.
"""

import json
import os
import signal
import sys
from importlib import import_module
from multiprocessing.connection import Client
from typing import NoReturn

ADDRESS = "MAXPARITY_WORKERS"  # where the jobs of a run reach it


def run_job(name: str, *arguments: str) -> NoReturn:
    """Run that function of `jobs`. On a cluster there is no run to reach, so it runs here."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft is removed
    if not os.path.exists(address := os.environ.get(ADDRESS, "")):
        sys.exit(import_module("maxparity.pipeline.workflow.jobs").JOBS[name](*arguments))
    try:
        sys.exit(hand_over(address, name, *arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    except (EOFError, ConnectionError):
        sys.exit("maxparity: a job lost the run that started it. Run again.")


def hand_over(address: str, name: str, *arguments: str) -> int:
    """Return the job's exit status. It is abandoned if this process ends first."""
    with Client(address) as run:
        run.send_bytes(json.dumps([name, *arguments]).encode())
        return int(run.recv_bytes())
