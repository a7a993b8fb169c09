"""Holds each kernel of a traced model to the evaluator, on every batch that the model can meet."""

import logging
import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from maxparity.candidate.compiled import hosted
from maxparity.candidate.compiled.kernel_host import KernelError, KernelHost
from maxparity.candidate.max_pipeline.encoder import MaxEncoder
from maxparity.candidate.traced.distinct_ops import Distinct
from maxparity.candidate.traced.first_blocks import first_blocks
from maxparity.candidate.traced.runner import TracedModel
from maxparity.errors import InputError, raise_if_out_of_memory
from maxparity.graph.ops.table import RunError
from maxparity.kernels.batches import batches, can_meet, shrunk
from maxparity.kernels.compiling import in_groups
from maxparity.kernels.recording import record
from maxparity.kernels.scripts import write_script
from maxparity.kernels.trial import Trial
from maxparity.records.kernels import Batch, CheckedKernel, Failure, KernelResult

_log = logging.getLogger(__name__)


class Trials:
    def __init__(self, model: TracedModel, scratch: Path, entry: Path, seconds: int | None) -> None:
        """Loading a kernel and shrinking a failure do not count against those `seconds`."""
        self._model, self._scratch, self._entry = model, scratch, entry
        self._generates = not isinstance(model, MaxEncoder)
        self._batches = batches(model.runtime, self._generates)
        self._end = time.monotonic() + (math.inf if seconds is None else seconds)

    def test(self, kernels: Sequence[Distinct]) -> list[CheckedKernel]:
        self._model.state.exact = False
        with first_blocks(self._model, with_head=True):
            is_whole = self._record(kernels)
            return [self._tried(number, kernels, is_whole) for number in range(len(kernels))]

    def _tried(self, number: int, kernels: Sequence[Distinct], is_whole: bool) -> CheckedKernel:
        try:
            return self._test(number, kernels, is_whole)
        except (RunError, RuntimeError, LookupError, TypeError, ValueError) as error:
            raise_if_out_of_memory()
            _log.exception("The evaluator cannot compute %s alone", kernels[number].kernel.op)
            message = str(error).partition("\n")[0][:200]
            return CheckedKernel(kernel=kernels[number].kernel, result=None, message=message)

    def _record(self, kernels: Sequence[Distinct]) -> bool:
        numbers = {own.op: number for number, own in enumerate(kernels)}
        for at, batch in enumerate(self._batches):
            if time.monotonic() > self._end:
                return False
            _log.info("Recording batch %d of %d", at + 1, len(self._batches))
            for op, case in record(self._model, batch, kernels).items():
                np.savez(self._file(numbers[op], at), allow_pickle=False, **case)
        return True

    def _test(self, number: int, kernels: Sequence[Distinct], is_whole: bool) -> CheckedKernel:
        distinct, kernel, cases = kernels[number], kernels[number].kernel, 0
        # MAX's cache has it in the group in which it was compiled.
        group = next(g for g in in_groups([own.kernel for own in kernels]) if kernel in g)
        files = {batch: self._file(number, at) for at, batch in enumerate(self._batches)}
        files = {batch: file for batch, file in files.items() if file.exists()}
        if not files or time.monotonic() > self._end:
            return CheckedKernel(
                kernel=kernel, result="compiles", is_cut_short=bool(files) or not is_whole
            )
        _log.info("Running %s", kernel.op)
        with KernelHost() as host:
            began, load = (
                time.monotonic(),
                partial(host.call, hosted.load, [k.spelt for k in group]),
            )
            try:
                load()
            except KernelError as error:
                raise InputError(
                    f"{kernel.op} compiles, and cannot be loaded on this host's devices. Check "
                    f"'devices', 'gpu_type' and the driver. MAX says: {str(error)[:400]}"
                ) from None
            trial = Trial(distinct, load, host, self._scratch)
            self._end += time.monotonic() - began
            for batch, file in files.items():
                if time.monotonic() > self._end:
                    is_whole = False
                    break
                for failure in trial.outcomes(batch, dict(np.load(file))):
                    cases += 1
                    if failure:
                        return self._failed(distinct, trial, failure, cases)
                file.unlink()
        result: KernelResult = "agrees" if cases else "compiles"
        return CheckedKernel(kernel=kernel, result=result, cases=cases, is_cut_short=not is_whole)

    def _failed(
        self, distinct: Distinct, trial: Trial, first: Failure, cases: int
    ) -> CheckedKernel:
        kernel, failures, began = distinct.kernel, [first], time.monotonic()

        def fails(batch: Batch) -> bool:
            if not can_meet(batch, self._model.runtime, self._generates):
                return False
            case = record(self._model, batch, [distinct]).get(distinct.op)
            found = list(filter(None, trial.outcomes(batch, case, first.way))) if case else []
            failures.extend(found)
            return bool(found)

        _log.info("Shrinking the case on which %s fails", kernel.op)
        shrunk(first.batch, fails)
        spelt = kernel.spelt | {"limits": trial.limits}
        script = write_script(self._entry, spelt, trial.shared | trial.failing)
        self._end += time.monotonic() - began
        return CheckedKernel(
            kernel=kernel, result="differs", cases=cases, failure=failures[-1], script=script
        )

    def _file(self, kernel: int, batch: int) -> Path:
        return self._scratch / f"case-{kernel}-{batch}.npz"
