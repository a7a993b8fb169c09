"""Withdraws the verdict of an earlier edit if a watch ends before it has replaced it.

That takes a process of its own, which outlives the watch however it is killed.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from maxparity.store import outputs

_OUTDATED, _CURRENT = b"1", b"0"


@contextmanager
def withdrawn_if_outdated(out: Path) -> Iterator[Callable[[bool], object]]:
    """Yield the function by which to say whether the verdict in `out` is outdated now."""
    command = [sys.executable, "-P", "-m", __name__, str(out)]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe is not None
        yield lambda is_outdated: pipe.write(_OUTDATED if is_outdated else _CURRENT)


if __name__ == "__main__" and sys.stdin.buffer.read().endswith(_OUTDATED):
    outputs.withdraw(Path(sys.argv[1]))
