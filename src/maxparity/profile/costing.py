"""Counts the work of a prefill and of a decoding step, as the traced graph does them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import patch

from max.pipelines.context import TokenBuffer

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
            with self._counting(phase) as costs:
                self._model.forward([handle])
            self.costs += costs
            self._model.advance(handle, ids[-1])
        self._model.close(handle)

    @contextmanager
    def _counting(self, phase: Phase) -> Iterator[list[OpCost]]:
        costs: list[OpCost] = []
        tracer, every_token = self._model.tracer, TokenBuffer.all

        def watch(started: Pass) -> None:
            """What only a tap needs is left out."""
            program = next(p for p, _ in tracer.programs if p.evaluator is started.evaluator)
            body = program.graph.body
            needed = needed_ops(program.graph, body.ops, body.results[: program.own])
            own = set(Block((), tuple(needed), ()).walk())

            def count(ran: Pass, op: Op) -> None:
                if op in own:
                    costs.append(cost_of(ran, op, phase))

            started.after = count

        def noting(tokens: TokenBuffer) -> object:
            self.rereads += [tracer.sources.here()] * (phase == "decode")
            return every_token.fget(tokens)

        with (
            patch.object(tracer.state, "watch", watch),
            patch.object(TokenBuffer, "all", property(noting)),
        ):
            yield costs
