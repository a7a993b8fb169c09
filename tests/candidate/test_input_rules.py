"""Roles of inputs that no stock architecture has. tests/serving has those of real graphs."""

import pytest
import torch

from maxparity.candidate.traced.input_rules import Argument, Batch, Part, rules_of
from maxparity.graph.data import ValueType
from maxparity.graph.dims import Dims

IDS = [7, 3, 9, 9, 4, 8]


def argument(dtype, *dims, is_buffer=False):
    return Argument("graph", len(dims), ValueType(dtype, Dims(dims), is_buffer=is_buffer))


def broken(prefill, step):
    rules = rules_of([prefill], [step])
    return {rule.role: rule.right(step).tolist() for rule in rules if rule.share(step) < 1}


@pytest.mark.parametrize(
    ("role", "kind", "whole", "right"),
    [
        ("positions", argument("int64", "tokens"), [2, 3, 4, 5, 6, 7], [6]),
        ("positions", argument("int64", "2", "tokens"), [list(range(6))] * 2, [[4], [4]]),
        ("token_values", argument("float32", "tokens"), [1, 0.5, 0.25, 8, 16, 32], [16]),
        ("sequence_lengths", argument("int64", "batch"), [6], [5]),
        ("last_rows", argument("int64", "batch"), [5], [0]),
    ],
)
def test_a_prefill_shows_what_a_step_should_get(role, kind, whole, right):
    whole = torch.tensor(whole)
    prefill, right = Batch([Part(IDS, 0)], {}, {kind: whole}), torch.tensor(right).to(whole.dtype)
    sound, wrong = (Batch([Part(IDS[:5], 4)], {}, {kind: given}) for given in (right, right + 1))
    assert broken(prefill, sound) == {}
    assert broken(prefill, wrong) == {role: right.tolist()}


def test_only_a_graph_with_a_pool_of_its_own_has_slots():
    """Else cache lengths that are held at 0 would be called slots, and could hide wrong tokens."""
    slots, pool = argument("int64", "batch"), argument("float32", "8", "4", is_buffer=True)
    first = {slots: torch.tensor(3)}
    step = Batch([Part(IDS[:5], 4, slots=first)], {}, {slots: torch.tensor([2])})
    prefill = Batch([Part(IDS, 0, slots=first)], {}, {slots: torch.tensor([3])})
    assert broken(prefill, step) == {}
    prefill.given[pool] = torch.zeros(())
    assert broken(prefill, step) == {"state_slots": [3]}
