"""Reads the times of a compiled model's ops from MAX's op log, and finds the site of each."""

import re
import socket
import struct
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import median

from maxparity.errors import StageError
from maxparity.profile.records import OpCost

BEGIN, END = "[PASS] BEGIN ", "[PASS] END"  # the lines that we put around a pass

Pass = tuple[float, list[tuple[str, float]]]  # its seconds, and those of each op

_LINE = re.compile(r"\[OP\] (LAUNCH|COMPLETE) (.*) \[id=(\d+)\]")
# The compiler fuses other ops into these, and keeps these apart and in their order.
_LANDMARK = re.compile(r"matmul|mha|_norm|softmax")
_SO_TIMESTAMPNS = 35  # Linux's, which Python does not name
_TIME = struct.Struct("ll")


def read_passes(lines: Iterable[tuple[float, str]]) -> dict[str, list[Pass]]:
    """Take each line with its time. An op inside another counts as a part of that."""
    passes: dict[str, list[Pass]] = {}
    ops: list[tuple[str, float]] = []
    label, began, outer, launched = "", 0.0, None, 0.0
    for time, line in lines:
        if line.startswith(BEGIN):
            label, began, ops, outer = line.removeprefix(BEGIN), time, [], None
        elif line == END:
            passes.setdefault(label, []).append((time - began, ops))
            ops = []
        elif found := _LINE.match(line):
            if found[1] == "LAUNCH" and outer is None:
                outer, launched = found[3], time
            elif found[1] == "COMPLETE" and found[3] == outer:
                ops.append((found[2], time - launched))
                outer = None
    return passes


def typical(passes: Sequence[Pass]) -> Pass:
    """Take the medians of the passes that ran the same ops as the last."""
    names = [name for name, _ in passes[-1][1]]
    alike = [found for found in passes if [name for name, _ in found[1]] == names]
    ops = [(name, median(ops[at][1] for _, ops in alike)) for at, name in enumerate(names)]
    return median(seconds for seconds, _ in alike), ops


def sites_of(names: Sequence[str], costs: Sequence[OpCost]) -> list[str] | None:
    """Pair the landmarks of both. Return None unless that settles the site of each op.

    Matmuls that share their input become one, so neighbours of one kind are paired as a run.
    An op that is no landmark goes with the one before it.
    """
    traced = _runs([(cost.kind, cost.site) for cost in costs])
    compiled = _runs([(name, "") for name in names])
    if not traced or [kind for kind, _ in traced] != [kind for kind, _ in compiled]:
        return None
    landmarks: list[str] = []
    for (_, sites), (_, found) in zip(traced, compiled, strict=True):
        if len(set(sites)) > 1 and len(sites) != len(found):
            return None
        landmarks += sites if len(sites) == len(found) else sites[:1] * len(found)
    placed, site = [], costs[0].site
    for name in names:
        placed.append(site := landmarks.pop(0) if _LANDMARK.search(name) else site)
    return placed


def _runs(ops: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    marks = [(found[0], site) for name, site in ops if (found := _LANDMARK.search(name))]
    return [(kind, [site for _, site in run]) for kind, run in groupby(marks, lambda m: m[0])]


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
