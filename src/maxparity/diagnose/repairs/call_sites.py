"""Groups the ops that one piece of source has made, since an edit there changes them all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from maxparity.graph.data import Op
from maxparity.records.graph import Stack

MOST_ON_A_LINE = 8  # ops of one kind. Any more were made by a loop


class CallSite(NamedTuple):
    """It is the same in each layer."""

    stack: Stack  # how that of each of its ops begins
    kind: str
    period: int  # how many ops of that kind each run of the line makes
    turn: int  # which of them

    def ops(self, ops: Sequence[Op], stack_of: Callable[[Op], Stack]) -> list[Op]:
        depth = len(self.stack)
        own = [op for op in ops if op.kind == self.kind and stack_of(op)[:depth] == self.stack]
        return own[self.turn :: self.period]


def call_sites(
    ops: Sequence[Op], stack_of: Callable[[Op], Stack]
) -> Iterator[tuple[CallSite, list[Op]]]:
    """A line that several others call comes for all its calls, and then for those of each."""
    lines: dict[tuple[Stack, str], list[Op]] = defaultdict(list)
    for op in ops:
        stack = stack_of(op)
        for depth in range(1, len(stack) + 1):
            lines[stack[:depth], op.kind].append(op)
    seen: set[tuple[Op, ...]] = set()
    for (stack, kind), own in sorted(lines.items(), key=lambda line: len(line[0][0])):
        # Ops from different callers cannot be of one run of the line.
        each = min(Counter(map(stack_of, own)).values())
        for period in (n for n in range(min(each, MOST_ON_A_LINE), 0, -1) if each % n == 0):
            for turn in range(period):
                if (group := tuple(own[turn::period])) not in seen:
                    seen.add(group)
                    yield CallSite(stack, kind, period, turn), list(group)
