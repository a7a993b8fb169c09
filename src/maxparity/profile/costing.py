"""Counts the work of a prefill and of a decoding step, as the traced graph does them."""

from collections.abc import Sequence

from maxparity.candidate.traced.runner import TracedModel
from maxparity.graph.data import Block, Op
from maxparity.graph.evaluator import Pass
from maxparity.graph.schedule import needed_ops
from maxparity.profile.costs import cost_of
from maxparity.profile.records import PHASES, OpCost, Phase


class Costing:
    def __init__(self, model: TracedModel) -> None:
        self._model = model
        self.costs: list[OpCost] = []
        self.rereads: list[int] = []  # the sources that took a request's every token to decode

    def run(self, ids: Sequence[int]) -> None:
        handle = self._model.open(ids)
        for phase in PHASES:
            self._count(handle, phase)
            self._model.advance(handle, ids[-1])
        self._model.close(handle)

    def _count(self, handle: object, phase: Phase) -> None:
        model, costs = self._model, list[OpCost]()

        def watch(started: Pass) -> None:
            """What only a tap needs is left out."""
            program = next(p for p, _ in model.tracer.programs if p.evaluator is started.evaluator)
            body = program.graph.body
            needed = needed_ops(program.graph, body.ops, body.results[: program.own])
            own = set(Block((), tuple(needed), ()).walk())

            def count(ran: Pass, op: Op) -> None:
                if op in own:
                    costs.append(cost_of(ran, op, phase))

            started.after = count

        with model.watching(watch), model.noting_rereads() as rereads:
            model.forward([handle])
        self.costs += costs
        if phase == "decode":
            self.rereads = rereads
