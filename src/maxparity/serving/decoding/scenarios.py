"""The conditions under which a model with the right graph can still go wrong."""

from collections.abc import Mapping
from itertools import cycle, islice

from maxparity.records.evidence.decoding import Decoding
from maxparity.records.evidence.serving import Serving
from maxparity.records.probes import Probe
from maxparity.records.remarks import Remark
from maxparity.records.serving import Condition, Request, Runtime, Scenario
from maxparity.serving.budgets import FEW_TOKENS, LONGEST_DECODE, LONGEST_FULL, RAGGED_SIZE

FULL = "full"  # a probe that fills max_length. Only its last rows are stored
# Each condition, in the order of playing, and what must hold before it can be told apart.
RESTS_ON: dict[Condition, tuple[Condition, ...]] = {
    "previous_request": (),
    "teacher_forced": ("previous_request",),
    "incremental_decode": ("teacher_forced",),
    "context_limit": ("incremental_decode",),
    "ragged_prefill": ("teacher_forced",),
    "ragged_decode": ("incremental_decode",),
    "large_batch": ("ragged_prefill", "ragged_decode"),
    "chunked_prefill": ("teacher_forced",),
    "prefix_cache": ("teacher_forced",),
    "long_decode": ("incremental_decode",),
}


def token_ids(probes: list[Probe], max_length: int) -> Mapping[str, list[int]]:
    full = filler_ids(probes, min(max_length, LONGEST_FULL))
    return {probe.name: probe.ids for probe in probes} | {FULL: full}


def filler_ids(probes: list[Probe], length: int) -> list[int]:
    """Repeat the longest probe up to that length."""
    longest = max(probes, key=lambda probe: len(probe.ids))
    return list(islice(cycle(longest.ids), length))


def whole_prefill(request: Request) -> Scenario:
    """Return all the request's tokens as one prompt."""
    whole = Request(probe=request.probe, prompt=request.prompt + request.steps)
    return Scenario(condition="teacher_forced", requests=[whole])


def scenarios(
    condition: Condition, probes: list[Probe], runtime: Runtime, can_decode: bool
) -> list[Scenario] | Remark:
    """Return the condition's scenarios, or the reason why it has none."""
    whole = [
        Request(probe=p.name, prompt=len(p.prompt_ids), steps=len(p.continuation) - 1)
        for p in probes
    ]
    by_name = {request.probe: request for request in whole}
    first, long = whole[0], by_name.get("long") or max(whole, key=lambda r: r.prompt)
    end = long.prompt + long.steps
    after = 2 if can_decode else 0  # steps that show whether a prefill wrote its cache rightly

    def one(*requests: Request, **how: bool) -> Scenario:
        return Scenario(condition=condition, requests=list(requests), **how)

    def cut(request: Request, **changes: int) -> Request:
        return request.model_copy(update={"steps": min(after, request.steps), **changes})

    match condition:
        case "previous_request":
            return [one(first, long, first)]
        case "teacher_forced":
            prompts = [
                [Request(probe=r.probe, prompt=r.prompt + n) for n in _prefixes(r)] for r in whole
            ]
            # Kernels take other paths for a few rows. One token is a decode step to most ports.
            few = range(2, min(first.prompt, FEW_TOKENS + 1))
            prompts[0] += [Request(probe=first.probe, prompt=length) for length in few]
            if runtime.max_length <= LONGEST_FULL:
                prompts.append([Request(probe=FULL, prompt=runtime.max_length - 1)])
            return [one(*each) for each in prompts]
        case "incremental_decode":  # the last one crosses every boundary below its length
            across = [
                Request(probe=p.name, prompt=length - 1, steps=min(4, len(p.ids) - length))
                for p in probes
                if (length := p.prompt.crosses)
            ]
            from_one = Request(probe=long.probe, prompt=1, steps=end - 1)
            return list(map(one, [*whole, *across, from_one]))
        case "context_limit" if runtime.max_length > LONGEST_FULL:
            return Decoding.TOO_LONG_TO_FILL.of(longest=LONGEST_FULL)
        case "context_limit":
            steps = min(6, runtime.max_length // 2)
            return [one(Request(probe=FULL, prompt=runtime.max_length - steps - 1, steps=steps))]
        case "long_decode":
            last = min(runtime.max_length - 1, LONGEST_DECODE)
            prompt = min(first.prompt, last - 1)
            return [one(Request(probe=FULL, prompt=prompt, steps=last - prompt))]
        case "ragged_prefill" | "ragged_decode" | "large_batch" if runtime.max_batch_size < 2:
            return Serving.ONE_AT_A_TIME.of()
        case "ragged_prefill":
            batches = _batches(list(map(cut, whole)), runtime.max_batch_size)
            return [one(*batch, prefill_together=True) for batch in batches]
        case "ragged_decode":
            # Requests end at different steps, so the others move to other rows of the batch.
            early = [cut(first, steps=min(3, first.steps)), *whole[1:]]
            batches = _batches(early, runtime.max_batch_size)
            return [one(*batch, decode_together=True) for batch in batches]
        case "large_batch":
            requests = openings(probes, runtime.max_batch_size, int(can_decode))
            return [
                one(*requests[:size], prefill_together=True, decode_together=True)
                for size in batch_sizes(runtime.max_batch_size)
            ]
        case "chunked_prefill" if not runtime.chunked_prefill:
            return Decoding.NO_CHUNKED_PREFILL.of()
        case "chunked_prefill":
            sizes = [size for size in (100, runtime.page_size) if size < long.prompt]
            chunked = [cut(first, chunk=n) for n in (5, first.prompt - 1) if 0 < n < first.prompt]
            return [one(r) for r in (*chunked, *(cut(long, chunk=size) for size in sizes))]
        case "prefix_cache" if not runtime.prefix_caching:
            return Decoding.NO_PREFIX_CACHE.of()
        case "prefix_cache":
            cold, warm = cut(long, steps=0), cut(long)
            longer = cut(long, prompt=end, steps=0)
            # Right after the hit, what it lost has not yet faded into the noise of 16 bits.
            barely = cut(long, prompt=min(runtime.page_size + 1, long.prompt), steps=0)
            return [one(cold, warm, longer, longer, barely, prefix_cache=True)]


def batch_sizes(largest: int) -> list[int]:
    """Return the size just past each power of two, and the largest."""
    return sorted({min(2**power + 1, largest) for power in range(largest.bit_length())})


def openings(probes: list[Probe], count: int, steps: int) -> list[Request]:
    """Return short requests that differ from their neighbours in their text and their length."""
    shortest = sorted(probes, key=lambda probe: len(probe.ids))[:5]
    distinct = [
        Request(probe=probe.name, prompt=prompt, steps=steps)
        for turn in range(8)
        for at, probe in enumerate(shortest)
        if (prompt := 2 + (turn + at) % 8) + steps < len(probe.ids)
    ]
    return list(islice(cycle(distinct), count))


def _prefixes(request: Request) -> list[int]:
    """A long probe costs much each time. It ends about four tokens short of its boundary."""
    every = range(request.steps + 1)
    return [n for n in every if request.prompt < 100 or 2 <= n <= 6 or n == every[-1]]


def _batches(requests: list[Request], size: int) -> list[list[Request]]:
    """Put every request in a full batch and in a pair, with short ones before long and after."""
    size = min(size, RAGGED_SIZE, len(requests))
    starts = range(0, len(requests), size)
    full = [list(islice(cycle(requests), start, start + size)) for start in starts]
    shortest = sorted(requests, key=lambda request: request.prompt)[:2]
    return [*full, full[0][::-1], shortest]
