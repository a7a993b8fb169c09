"""Makes a failing scenario as small as it can be, and finds the option that cures it."""

from collections.abc import Callable

from maxparity.records.evidence.decoding import Miss
from maxparity.records.serving import Request, Scenario

Fails = Callable[[Scenario], Miss | None]


def shortest_failing(fails: Callable[[int], bool], least: int, known: int) -> int:
    """Return the least length that fails, given that `known` does: by doubling, then halving."""
    low, length = least - 1, least
    while length < known and not fails(length):
        low, length = length, 2 * length
    high = min(length, known)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(middle) else (middle, high)
    return high


class Shrinker:
    def __init__(self, fails: Fails, scenario: Scenario, miss: Miss) -> None:
        self._fails, self.scenario, self.miss = fails, scenario, miss

    def run(self) -> tuple[Scenario, Miss]:
        requests, step = self.scenario.requests, self.miss.step
        if not self.miss.raised:
            self._try([_with(request, steps=min(request.steps, step)) for request in requests])
        if self.scenario.condition == "large_batch":
            batch = self.scenario.requests
            shortest_failing(lambda size: self._try(batch[:size]), 1, len(batch))
            return self.scenario, self.miss
        for _ in range(2):
            self._try([self.scenario.requests[self.miss.request]])
            for index in reversed(range(len(self.scenario.requests))):
                self._try([r for at, r in enumerate(self.scenario.requests) if at != index])
        if len(self.scenario.requests) == 1 and self.miss.step > 1:
            self._try([_with(self.scenario.requests[0], prompt=self.miss.position, steps=1)])
        for index in reversed(range(len(self.scenario.requests))):
            self._shorten(index)
        return self.scenario, self.miss

    def _shorten(self, index: int) -> None:
        def fails_at(length: int) -> bool:
            requests = list(self.scenario.requests)
            chunk = min(requests[index].chunk, length - 1)
            requests[index] = _with(requests[index], prompt=length, chunk=chunk)
            return self._try(requests)

        # A prompt of one token is a decode step to most ports, so it would show another fault.
        shortest_failing(fails_at, 2, self.scenario.requests[index].prompt)

    def _try(self, requests: list[Request]) -> bool:
        """Adopt those requests if they fail too."""
        # What one request leaves for the next outlives a trial, so a lone one would fail as well.
        least = 2 if self.scenario.condition == "previous_request" else 1
        if len(requests) < least or requests == self.scenario.requests:
            return False
        smaller = self.scenario.model_copy(update={"requests": requests})
        if miss := self._fails(smaller):
            self.scenario, self.miss = smaller, miss
        return miss is not None


def _with(request: Request, **changes: int) -> Request:
    return request.model_copy(update=changes)


def under_options(scenario: Scenario) -> dict[str, Scenario]:
    """Return the scenario as the scheduler would run it under each flag that changes it."""
    unchunked = [_with(request, chunk=0) for request in scenario.requests]
    changes: dict[str, dict[str, object]] = {
        "--max-batch-size=1": {"prefill_together": False, "decode_together": False},
        "--no-enable-chunked-prefill": {"requests": unchunked},
        "--no-enable-prefix-caching": {"prefix_cache": False},
    }
    changed = {flag: scenario.model_copy(update=change) for flag, change in changes.items()}
    return {flag: other for flag, other in changed.items() if other != scenario}
