"""Runs a worker in a process group of its own, which ends with the worker or with the run.

    python guard.py HOME COMMAND...

The run holds the other end of standard input, so that closes even if the run gets SIGKILL. This is
a process of its own because the worker may be stuck in native code.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

# In the folder HOME: the worker's variables, what it writes before its first call, and its status.
ENVIRONMENT, OUTPUT, STATUS = "environment.json", "output", "status"


def _kill_group_when_input_closes() -> None:
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)  # the input itself is the worker's to read
    hang_up.poll()
    os.killpg(0, signal.SIGKILL)


def main(home: Path, command: list[str]) -> None:
    os.setsid()
    threading.Thread(target=_kill_group_when_input_closes, daemon=True).start()
    try:
        with (home / OUTPUT).open("wb") as output:
            variables = json.loads((home / ENVIRONMENT).read_bytes())
            (home / ENVIRONMENT).unlink()  # it may hold secrets
            status = subprocess.call(command, env=variables, stderr=output)
        (home / STATUS).write_bytes(b"%d" % status)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
