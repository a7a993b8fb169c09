"""A process in which single ops are compiled and run.

The evaluator's own process has no compiler, and a kernel may crash, hang or overwrite memory.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar, cast

T = TypeVar("T")


class KernelError(ValueError):
    """The call raised."""


class KernelCrash(KernelError):
    """Its process ended, or hung."""


class KernelHost:
    """The process starts with the first call, and again after one that has ended it."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float | None = None) -> T:
        process, connection = self._running = self._running or _start()
        try:
            connection.send(partial(function, *arguments))
            if not connection.poll(seconds):
                self.close()
                raise KernelCrash(f"It has not returned after {seconds:.0f} seconds")
            is_error, answer = connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            self.close()
            if status == -signal.SIGKILL:
                raise MemoryError("The process of a kernel was killed.") from None
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise KernelCrash(f"Its process crashed ({how})") from None
        if is_error:
            raise KernelError(answer)
        return cast(T, answer)

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            with process, connection:
                process.kill()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
    variables = os.environ | {"MODULAR_DEBUG_DEVICE_ALLOCATOR": "poison-all"}
    variables.pop("MODULAR_DEBUG", None)  # its checks would fire on the poison
    with theirs:
        return subprocess.Popen(
            command, pass_fds=[theirs.fileno()], env=variables, stdout=subprocess.DEVNULL
        ), ours


def _serve(connection: Connection) -> None:
    while True:
        try:
            work = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            connection.send((False, work()))
        except Exception as error:  # MAX's compiler gives its reasons in the cause
            connection.send((True, str(error.__cause__ or error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
