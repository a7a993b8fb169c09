"""Runs a command, and kills its whole process group when standard input closes.

The parent holds the other end of that pipe, so this works even if the parent gets SIGKILL.
It is a process of its own because the command may be stuck in native code.
"""

import os
import signal
import subprocess
import sys
import threading


def _kill_group_when_orphaned() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_kill_group_when_orphaned, daemon=True).start()
    status = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL, close_fds=False)
    sys.exit(128 - status if status < 0 else status)
