"""What is played at far positions."""

from maxparity.records.base import Arithmetic, Record

ANGLES = "angles"  # the tap that holds every angle by which a pass turned its tokens


class Span(Record):
    """One pass of a request. The positions since the last one are skipped."""

    start: int
    stop: int
    is_step: bool = False  # of decoding. Otherwise it is a chunk of the prompt

    @property
    def name(self) -> str:
        return f"{'step' if self.is_step else 'chunk'} at {self.start}"


def positions_of(spans: list[Span]) -> list[int]:
    return [position for span in spans for position in range(span.start, span.stop)]


class Played(Record):
    """A span that the candidate was given."""

    span: Span
    wrong_input: str | None = None  # what the batch code or the cache no longer handed over
    raised: str | None = None  # in place of a result


class FarRun(Record):
    """The requests in one arithmetic, each up to its last span or its first error."""

    arithmetic: Arithmetic
    requests: list[list[Played]]
    loses_state: bool = False  # its 16-bit state was rounded outside the graph


class FarPlay(Record):
    length: int  # that the candidate was built for
    runs: list[FarRun]  # the sharpest first
