"""Runs a command, and gives each line of its standard error the time at which it was written."""

import socket
import struct
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from maxparity.errors import StageError

_SO_TIMESTAMPNS = 35  # Linux's, which Python does not name
_TIME = struct.Struct("ll")


def stamped_lines(
    command: Sequence[str | Path], variables: Mapping[str, str]
) -> Iterator[tuple[float, str]]:
    """The kernel stamps each write to a socket, so a reader that wakes late spoils no time.

    Lines that start with no bracket are passed on to the log.
    """
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    first, pending = None, b""
    with ours, theirs, subprocess.Popen(command, env=variables, stderr=theirs.fileno()) as child:
        theirs.close()
        while (message := ours.recvmsg(1 << 20, socket.CMSG_SPACE(_TIME.size)))[1]:
            seconds, nanoseconds = _TIME.unpack(message[1][0][2])
            first = first or seconds
            *lines, pending = (pending + message[0]).split(b"\n")
            for line in (line.decode(errors="replace") for line in lines if line):
                yield seconds - first + nanoseconds / 1e9, line
                if not line.startswith("["):
                    print(line)
    if child.returncode:
        raise StageError(f"MAX ended with status {child.returncode} while its ops were timed.")
