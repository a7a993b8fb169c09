"""Steps a traced model through the sizes at which kernels break, and keeps each op's operands.

python -m benchmarks.gpu.recording SETTINGS FOLDER
"""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from max.driver import Accelerator
from max.nn.kv_cache import cache_params

from benchmarks.gpu import cases
from maxparity.candidate.options import DUMPED
from maxparity.candidate.traced.op_cases import MOST_IN_A_CONSTANT
from maxparity.candidate.traced.runner import load_traced
from maxparity.candidate.traced.tracing.kernel_checks import described
from maxparity.graph.numbers import Memory
from maxparity.graph.ops.table import TABLE
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.config import parse_config
from maxparity.store.digests import digest_value

# Each is a batch: the tokens that each request has cached, and those that it adds.
BATCHES = [
    *([(0, tokens)] for tokens in (*range(1, 18), 63, 64, 65, 127, 128, 129, 257)),
    *([(cached, 1)] for cached in (1, 5, 127, 128, 129, 600, 2100)),
    *([(cached, tokens)] for cached, tokens in ((100, 2), (128, 8), (125, 9), (2100, 70))),
    [(0, 3), (0, 1)],
    [(0, 3), (0, 130), (0, 1), (0, 40)],
    [(3, 1), (300, 1), (128, 1), (40, 1)],
    [(200, 1), (0, 50), (7, 1)],
]
PLAIN_FAMILIES = ("elementwise", "shapes", "buffers", "collectives", "control_flow")
LAUNCH_SIZES = ("mha_decode_num_partitions", "mla_dispatch_args_scalar")


class Recorder:
    """Of ops that differ only in their weights or their layer, it takes the first."""

    def __init__(self, folder, device):
        self._folder, self._device, self._first, self._cases = folder, device, {}, {}
        self.name = ""

    def watch(self, run):
        run.before, run.after = self._before, self._after

    def _before(self, run, op):
        definition, graph = TABLE.get(op.kind), run.evaluator.graph
        if not (definition and op.spelling and op.operands) or definition.moves:
            return
        family = definition.compute.__module__.rpartition(".")[2]
        is_there = any(graph.types[value].device.startswith(self._device) for value in op.operands)
        if family in PLAIN_FAMILIES or not is_there:
            return
        spelt = described(op, graph) | {"kind": op.kind, "plain": op.attributes}
        folder = self._folder / f"{op.kind}-{digest_value(spelt)[:8]}"
        if self._first.setdefault(folder, op) is not op:
            return
        case, fixed = {}, {}
        for at, (value, kind) in enumerate(zip(op.operands, spelt["operands"], strict=True)):
            is_fixed, held = value in run.evaluator.fixed, run.read(value)
            x = (held.real if isinstance(held, Memory) else held).to(getattr(torch, kind["dtype"]))
            (fixed if is_fixed else case)[f"in{at}"] = x.clone()
            is_small = x.numel() <= MOST_IN_A_CONSTANT and kind["device"].startswith("cpu")
            kind["is_constant"] = is_fixed and is_small
        if not folder.exists():
            folder.mkdir(parents=True)
            (folder / "op.json").write_text(json.dumps(spelt))
            cases.save(folder / "fixed.gz", fixed)
        self._cases[op] = folder, case

    def _after(self, run, op):
        if op in self._cases:
            folder, case = self._cases.pop(op)
            for at, value in enumerate(op.results):
                case[f"shape{at}"] = torch.tensor(run.read(value).shape, dtype=torch.long)
            cases.save(folder / f"{self.name}.case", case)


def _play(model, recorder, batch, draw):
    handles = []
    for cached, tokens in batch:
        ids = draw(cached + tokens).tolist()
        handles.append(model.open(ids))
        if cached:
            model.forward(handles[-1:], chunk=cached)
            model.advance(handles[-1], ids[cached])
    recorder.name = ",".join(f"{cached}+{tokens}" for cached, tokens in batch)
    with model.watching(recorder.watch):
        model.forward(handles)
    for handle in handles:
        model.close(handle)
    model.forget()


def _on_the_gpu(name, *sizes):
    return getattr(cache_params, name)(*sizes, Accelerator())


def _ask(pool, name, *arguments):
    """Only a process that pretends no GPU can say how a kernel is launched on the real one."""
    return pool.submit(_on_the_gpu, name, *arguments[:-1]).result()


def main(settings, folder):
    candidate = resolve(parse_config(settings)).candidate
    recorder = Recorder(folder, candidate.devices[:3])
    draw = partial(np.random.default_rng(0).integers, 3, 400)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        load_traced(candidate, DUMPED, folder / "float32", is_verified=True) as model,
    ):
        for name in LAUNCH_SIZES if candidate.has_real_gpus else ():
            setattr(cache_params, name, partial(_ask, pool, name))
        model.state.exact = False
        for batch in BATCHES:
            _play(model, recorder, batch, draw)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
