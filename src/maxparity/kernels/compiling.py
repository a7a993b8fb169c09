"""Asks MAX's compiler whether each kernel exists for the target, and keeps the answers.

No framework is imported unless something has to be compiled.
"""

import logging
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from maxparity.candidate.compiled.kernel_host import KernelError, KernelHost
from maxparity.candidate.options import serve_options
from maxparity.errors import InputError, StageError
from maxparity.plan.host.hardware import memory_bytes
from maxparity.records.evidence.kernels import CompileLimit
from maxparity.records.kernels import CheckedKernel, Kernel
from maxparity.records.plan import Candidate, Plan
from maxparity.store.digests import digest_value
from maxparity.store.files import cache_folder, write_atomically

MOST_AT_ONCE, BYTES_EACH = 8, 6 << 30  # of compiles. Each takes a core too
_REFUSAL = "Graph compilation failed"
_REASONS = (r"constraint failed: (.+)", r"error: (?!function instantiation)(.+)")
_log = logging.getLogger(__name__)


def for_target(kernel: Kernel, candidate: Candidate) -> dict[str, Any]:
    """Spell the op so that any host can compile it."""
    if not (target := candidate.target):
        return kernel.spelt
    count = 1 + max(map(int, re.findall(r"\d+", candidate.devices)), default=0)
    gpus = {"api": target.api, "architecture": target.architecture, "count": count}
    return kernel.spelt | {"target": gpus}


def known(kernel: Kernel, plan: Plan) -> CheckedKernel | None:
    if kernel.limit and kernel.limit.kind == CompileLimit.KERNELS_UNIMPORTED:
        return CheckedKernel(kernel=kernel, result="refused")
    if plan.fresh or not (path := _answer(kernel, plan.candidate)).exists():
        return None
    return _answered(kernel, path.read_text("utf-8"))


def compile_each(kernels: Sequence[Kernel], plan: Plan) -> list[CheckedKernel]:
    found = {id(kernel): known(kernel, plan) for kernel in kernels}
    groups = in_groups([kernel for kernel in kernels if not found[id(kernel)]])
    with ThreadPoolExecutor(_at_once()) as pool:
        answers = pool.map(partial(_compile, candidate=plan.candidate), groups)
        found |= {id(own.kernel): own for group in answers for own in group}
    return list(filter(None, found.values()))


def in_groups(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Each compile costs ten seconds to start, and ops of one kind share most of the rest.

    So there is a group for each core. A kernel that will probably be refused stays apart.
    """
    kinds = _by_kind([kernel for kernel in kernels if not kernel.limit])
    shares = (kinds[at :: _at_once()] for at in range(min(_at_once(), len(kinds))))
    groups = [[kernel for alike in share for kernel in alike] for share in shares]
    return groups + [[kernel] for kernel in kernels if kernel.limit]


def _by_kind(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    ops = dict.fromkeys(kernel.op for kernel in kernels)
    return [[kernel for kernel in kernels if kernel.op == op] for op in ops]


def _at_once() -> int:
    return max(1, min(MOST_AT_ONCE, len(os.sched_getaffinity(0)), memory_bytes() // BYTES_EACH))


def compile_whole(candidate: Candidate) -> str:
    """Return the compiler's refusal, or nothing. MAX loads no weight for a pretend GPU."""
    assert candidate.target is not None
    target = f"--target={candidate.target.api}:{candidate.target.architecture}"
    program = [sys.executable, "-P", "-m", "maxparity.candidate.served.launch", "warm-cache"]
    _log.info("Compiling the whole model for a pretend %s", candidate.target.name)
    done = subprocess.run(
        [*program, *serve_options(candidate, {}), target],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    print(done.stdout)
    if _REFUSAL in done.stdout:
        return _reason(done.stdout.partition(_REFUSAL)[2])
    if done.returncode:
        raise StageError(f"MAX ended with status {done.returncode} before the compile did.")
    return ""


def _compile(kernels: list[Kernel], candidate: Candidate) -> list[CheckedKernel]:
    """If they fail together, each kind is asked for by itself, and then each of that kind."""
    from maxparity.candidate.compiled import hosted  # noqa: PLC0415

    error, kinds = "", _by_kind(kernels)
    _log.info("Compiling %s", ", ".join(alike[0].op for alike in kinds))
    with KernelHost() as host:
        try:
            host.call(hosted.compile_only, [for_target(kernel, candidate) for kernel in kernels])
        except KernelError as raised:
            error = str(raised)
    if error and len(kernels) > 1:
        parts = kinds if len(kinds) > 1 else [[kernel] for kernel in kernels]
        return [checked for part in parts for checked in _compile(part, candidate)]
    message = _reason(error)
    if error and _REFUSAL not in error:  # so the compiler has not spoken
        return [CheckedKernel(kernel=kernels[0], result=None, message=message)]
    with suppress(OSError):  # a read-only home costs only time
        for path in (_answer(kernel, candidate) for kernel in kernels):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, message.encode())
    return [_answered(kernel, message) for kernel in kernels]


def _answered(kernel: Kernel, message: str) -> CheckedKernel:
    return CheckedKernel(
        kernel=kernel, result="refused" if message else "compiles", message=message
    )


def _reason(output: str) -> str:
    """The compiler lists every call that led to the broken constraint."""
    if "No space left on device" in output:
        raise InputError("MAX's compiler found no room on the disk. Free some, and run again.")
    if unknown := re.search(r"GPU architecture '\w+:(\w+)' is not supported", output):
        raise InputError(
            f"gpu_type: MAX cannot compile for {unknown[1]}. Name a GPU that it has, such as h100 "
            "or sm_89."
        )
    reasons = next(filter(None, (re.findall(pattern, output) for pattern in _REASONS)), [output])
    return " ".join("; ".join(dict.fromkeys(reasons)).split())[:400]


def _answer(kernel: Kernel, candidate: Candidate) -> Path:
    environment = candidate.environment
    libraries = digest_value([environment.versions["max"], environment.sources])
    op = digest_value([kernel.spelt, candidate.target and candidate.target.architecture])
    return cache_folder() / "compiled-ops" / libraries[:32] / op[:32]
