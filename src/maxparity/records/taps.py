"""A tap: one value that enters or leaves a module."""

from typing import Literal, NamedTuple, cast

from maxparity.records.base import Record

# `ids` are the experts that a router chose. `output` is the whole model's, and has no module.
Role = Literal["in", "out", "ids", "output"]
LOGITS = "logits"
THINNED = "logits, thinned"  # evenly spaced ones, of a probe too long to keep them all
_THINNED_WIDTH = 1024


class Tap(NamedTuple):
    site: str
    role: Role
    step: int = 1  # which call of the module, in one pass
    shard: int = 0
    source: int | None = None  # the call's line, among the sources of a traced graph
    rows: str = ""  # the dimension that counts them. Shards that differ in it hold other tokens

    @classmethod
    def parse(cls, name: str) -> "Tap":
        """Read the name under which a dump stores a tap."""
        call, colon, role = name.rpartition(":")
        if not colon:
            return cls("", "output")
        site, _, step = call.partition("#")
        return cls(site, cast(Role, role), int(step) if step.isdigit() else 1)

    @property
    def call(self) -> str:
        return self.site if self.step == 1 else f"{self.site}#{self.step}"

    @property
    def name(self) -> str:
        return f"{self.call}:{self.role}" if self.role != "output" else LOGITS


def input_of(site: str) -> str:
    return Tap(site, "in").name


def output_of(site: str) -> str:
    return Tap(site, "out").name


class TapRow(Record):
    """Where a traced graph computes a tap."""

    site: str
    role: Role
    step: int
    shard: int
    source: int | None
    value: int

    @property
    def tap(self) -> Tap:
        return Tap(self.site, self.role, self.step, self.shard, self.source)


def thinned(vocabulary: int) -> slice:
    return slice(0, vocabulary, -(-vocabulary // _THINNED_WIDTH))
