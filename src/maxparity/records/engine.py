"""What serve_check needs from a candidate, whichever back end runs it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from maxparity.records.serving import Runtime


class Forward(NamedTuple):
    spans: list[range]  # the positions that each request computed
    logits: NDArray[Any]  # [requests, vocabulary], at the end of each span


class Engine(Protocol):
    runtime: Runtime

    def open(self, ids: Sequence[int]) -> Any:
        """Admit a request, and return its handle."""

    def forward(self, handles: Sequence[Any], chunk: int = 0) -> Forward:
        """Run the requests' pending tokens as one batch, at most `chunk` of each."""

    def advance(self, handle: Any, token: int) -> None:
        """Commit the last pass. `token` comes next, unless the prompt has chunks left."""

    def close(self, handle: Any) -> None: ...

    def forget(self) -> None:
        """Empty the prefix cache."""
