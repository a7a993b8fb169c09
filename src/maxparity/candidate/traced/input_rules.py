"""What each input of a graph should be in any pass, learnt from what it is in a whole prefill.

A rule is only a guess at an input's role. It counts once the pass agrees with the input put right.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from maxparity.graph.data import ValueType
from maxparity.graph.numbers import widened
from maxparity.records.evidence.graph_inputs import InputRole

PAGE_TABLE = "lookup_table"  # this and the next are MAX's names for the cache manager's inputs
_OF_THE_CACHE = {
    "cache_lengths": InputRole.CACHE_LENGTHS,
    PAGE_TABLE: InputRole.PAGE_TABLE,
    "live_row_ids": InputRole.STATE_SLOTS,
}
_MOSTLY = 0.5  # a fault may spoil some entries of a prefill's inputs too


class Argument(NamedTuple):
    graph: str
    number: int
    kind: ValueType


@dataclass
class Part:
    """One request's part in a pass, and what its earlier passes left."""

    ids: list[int]  # up to the last that the pass runs
    start: int
    slots: dict[Argument, Tensor] = field(default_factory=dict)  # as it first had them
    pages: dict[str, Tensor] = field(default_factory=dict)  # each table's row, with none freed
    state: list[Tensor] | None = None  # its row of each result for the tokens before `start`

    @property
    def stop(self) -> int:
        return len(self.ids)


@dataclass
class Batch:
    """One pass."""

    parts: list[Part]
    cache: dict[str, Tensor]  # the cache manager's inputs, before any batch code had them
    given: dict[Argument, Tensor] = field(default_factory=dict)
    outputs: dict[int, tuple[Any, Tensor]] = field(default_factory=dict)


Right = Callable[[Batch], Tensor | None]  # None where it cannot tell


@dataclass(frozen=True)
class Rule:
    argument: Argument
    role: InputRole
    right: Right

    @property
    def group(self) -> Hashable:
        """The same for the copies of an input on each device."""
        return self.role, self.argument.kind.dtype, self.argument.kind.dims

    def share(self, batch: Batch) -> float:
        """Return the share of the input's entries that are right."""
        given, right = batch.given.get(self.argument), self.right(batch)
        if given is None or right is None:
            return 1
        if given.shape != right.shape:
            return 0
        return 1 - int(differing(given, right).sum()) / max(given.numel(), 1)


def differing(given: Tensor, right: Tensor) -> Tensor:
    if given.is_floating_point():
        return ~torch.isclose(widened(given), widened(right), 1e-4, 1e-6, equal_nan=True)
    return widened(given) != widened(right)


def rules_of(prefills: Sequence[Batch], passes: Sequence[Batch]) -> list[Rule]:
    """The first prefill shows the roles. The others hold the tokens of the passes in question."""
    prefill, rules = prefills[0], []
    for argument in dict.fromkeys(own for batch in (prefill, *passes) for own in batch.given):
        guesses = [Rule(argument, *guess) for guess in _guesses(argument, prefills, passes)]
        # State that an earlier request left spoils a prefill too.
        fitting = [
            rule
            for rule in guesses
            if rule.role == InputRole.RECURRENT_STATE
            or (argument in prefill.given and rule.share(prefill) > _MOSTLY)
        ]
        fitting.sort(key=lambda rule: (-rule.share(prefill), -sum(map(rule.share, passes))))
        best = list({rule.role: rule for rule in reversed(fitting)}.values())
        sound = [rule for rule in best if all(rule.share(own) == 1 for own in (prefill, *passes))]
        # An input that always fits a role has no other. But any that never changes would be a slot,
        # and a table that is the cache manager's may still lack a page.
        if any(rule.role != InputRole.STATE_SLOTS for rule in sound):
            best = [rule for rule in best if rule in sound or rule.role == InputRole.FREED_PAGE]
        rules += best
    return sorted(rules, key=lambda rule: list(InputRole).index(rule.role))


def _guesses(
    argument: Argument, prefills: Sequence[Batch], passes: Sequence[Batch]
) -> Iterator[tuple[InputRole, Right]]:
    prefill, kind = prefills[0], argument.kind
    if kind.is_buffer:
        yield InputRole.RECURRENT_STATE, _cleared_pool
        return
    given, (part,) = prefill.given.get(argument), prefill.parts
    sizes = zip(kind.dims, () if given is None else given.shape, strict=False)
    axes = [at for at, (dim, size) in enumerate(sizes) if size == part.stop and not dim.isdigit()]
    if given is not None and len(axes) == 1:
        yield from _of_each_token(argument, given, axes[0], prefills)
    elif kind.is_float:
        seen = next(batch for batch in (prefill, *passes) if argument in batch.given)
        if seen.given[argument].shape[:1] == (len(seen.parts),):
            yield InputRole.RECURRENT_STATE, partial(_state, *_place_of_state(argument, seen))
    else:
        yield from _of_each_request(argument, prefill)


def _of_each_token(
    argument: Argument, given: Tensor, axis: int, prefills: Sequence[Batch]
) -> Iterator[tuple[InputRole, Right]]:
    def spread(values: Callable[[Part], Sequence[int]], batch: Batch) -> Tensor:
        row = torch.tensor([value for part in batch.parts for value in values(part)])
        return row.expand(*given.movedim(axis, -1).shape[:-1], -1).movedim(-1, axis)

    def as_prefilled(batch: Batch) -> Tensor | None:
        pieces = []
        for part in batch.parts:
            alike = (b for b in prefills if b.parts[0].ids[: part.stop] == part.ids)
            whole = next((b.given.get(argument) for b in alike), None)
            if whole is None or whole.shape[axis] < part.stop:
                return None
            pieces.append(widened(whole).narrow(axis, part.start, part.stop - part.start))
        return torch.cat(pieces, axis)

    values, ids = widened(given), partial(spread, lambda part: part.ids[part.start :])
    if (values == ids(prefills[0])).float().mean() > _MOSTLY:
        yield InputRole.TOKEN_IDS, ids
    elif not (values.diff(dim=axis) == 1).all():
        yield InputRole.TOKEN_VALUES, as_prefilled
    elif values.min() == 0:
        yield InputRole.POSITIONS, partial(spread, lambda part: range(part.start, part.stop))
    else:  # as for a table of positions that begins with rows of padding
        yield InputRole.POSITIONS, as_prefilled


def _of_each_request(argument: Argument, prefill: Batch) -> Iterator[tuple[InputRole, Right]]:
    for path in prefill.cache:
        role = _OF_THE_CACHE.get(path.rpartition(".")[2], InputRole.CACHE_SIZES)
        yield role, partial(_from_the_cache, path)
        if role == InputRole.PAGE_TABLE:
            yield InputRole.FREED_PAGE, partial(_with_no_page_freed, path)
    if not argument.kind.dims.is_static:
        yield InputRole.ROW_OFFSETS, _offsets
        yield InputRole.LAST_ROWS, lambda batch: _offsets(batch)[1:] - 1
        yield InputRole.SEQUENCE_LENGTHS, lambda batch: torch.tensor([p.stop for p in batch.parts])
    has_own_pool = any(own.kind.is_buffer for own in prefill.given)
    if has_own_pool and is_one_per_request(argument, prefill):
        yield InputRole.STATE_SLOTS, partial(_first_slots, argument)


def is_one_per_request(argument: Argument, batch: Batch) -> bool:
    given, kind = batch.given.get(argument), argument.kind
    is_listed = given is not None and given.shape == (len(batch.parts),)
    return is_listed and not (kind.is_float or kind.dims.is_static)


def _offsets(batch: Batch) -> Tensor:
    return torch.tensor([0, *accumulate(part.stop - part.start for part in batch.parts)])


def _from_the_cache(path: str, batch: Batch) -> Tensor | None:
    return batch.cache.get(path)


def _with_no_page_freed(path: str, batch: Batch) -> Tensor | None:
    rows = [part.pages[path] for part in batch.parts if path in part.pages]
    return torch.stack(rows) if rows else batch.cache.get(path)


def _first_slots(argument: Argument, batch: Batch) -> Tensor | None:
    slots = [part.slots[argument] for part in batch.parts if argument in part.slots]
    return torch.stack(slots) if len(slots) == len(batch.parts) else None


def _cleared_pool(batch: Batch) -> Tensor | None:
    """A buffer that the graph writes is known only by its largest value."""
    return None if any(part.start for part in batch.parts) else torch.zeros(())


def _place_of_state(argument: Argument, batch: Batch) -> tuple[torch.Size, int]:
    """A graph is taken to return its states of one shape in the order in which it takes them."""
    shape = batch.given[argument].shape[1:]
    alike = [
        own
        for own, given in batch.given.items()
        if own.graph == argument.graph and own.kind.is_float and given.shape[1:] == shape
    ]
    return shape, alike.index(argument)


def _state(shape: torch.Size, at: int, batch: Batch) -> Tensor | None:
    rows = []
    for part in batch.parts:
        left = [row for row in part.state or [] if row.shape == shape]
        if part.start and at >= len(left):
            return None
        rows.append(left[at] if part.start else torch.zeros(shape))
    return torch.stack(rows)
