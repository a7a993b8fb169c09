"""What the stages need from a candidate, whichever side runs it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from maxparity.records.serving import Runtime
from maxparity.records.taps import Tap
from maxparity.store.dumps.tensors import Array

Visit = Callable[[Tap, Array], None]  # takes a tap's last rows, as [rows, width]


class Forward(NamedTuple):
    spans: list[range]  # the positions that each request computed
    logits: Array  # [requests, vocabulary], at the end of each span


class Encoder(Protocol):
    """What a runner of an embedding model offers, beside `prefill`, which gives token states."""

    runtime: Runtime
    visit: Visit | None

    def embed(self, batch: Sequence[Sequence[int]]) -> Array:
        """Return each text's embedding. A tap's rows are the texts' tokens, with no padding."""


class Runner(Protocol):
    runtime: Runtime
    visit: Visit | None  # if set, it receives the taps of each pass

    @property
    def mixers(self) -> set[str]:
        """Name the modules whose output may depend on other tokens."""

    def weights(self) -> Iterator[tuple[str, Array]]:
        """Yield the floating-point weights that are bound, as float32."""

    def settings(self) -> Mapping[str, Any]:
        """Return the config as the candidate resolved it."""

    def finish_dump(self, folder: Path, dump_again: Callable[[Path], None]) -> None:
        """Add to a dump what only this side has."""

    def prefill(self, ids: Sequence[int], last: int = 0) -> Array:
        """Run a new request whole. Return the logits of every token, or else of the last.

        With `last`, it may leave out all but those of so many at the end.
        """

    def enter(self, ids: Sequence[int]) -> None:
        """Show a prompt's taps up to the first block, or none if the rest cannot be spared."""

    def steering(self, targets: Sequence[int], experts: int) -> AbstractContextManager[None]:
        """Have each router that can be made to send token n to the experts from targets[n] on."""

    def open(self, ids: Sequence[int]) -> Any:
        """Admit a request, and return its handle."""

    def forward(self, handles: Sequence[Any], chunk: int = 0) -> Forward:
        """Run the requests' pending tokens as one batch, at most `chunk` of each."""

    def advance(self, handle: Any, token: int) -> None:
        """Commit the last pass. `token` comes next, unless the prompt has chunks left."""

    def close(self, handle: Any) -> None: ...

    def forget(self) -> None:
        """Empty the prefix cache."""
