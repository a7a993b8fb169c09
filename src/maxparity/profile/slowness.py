"""Names what makes a right port slow. The compiler folds work on constants, so none is here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from maxparity.profile.attribution import longest
from maxparity.profile.peaks import Peak
from maxparity.profile.records import PHASES, OpCost, Slowness, duration
from maxparity.records.graph import SourceRow
from maxparity.records.sites import Site
from maxparity.records.verdict import Source

WAIT_SECONDS, LINK_BYTES = 10e-6, 64e9  # assumed, for a copy to the host: its wait, and a second's
NEGLIGIBLE = 0.05  # of a site's time. A router in float32 is meant, and costs less

Lost = tuple[OpCost, float]  # an op, and the seconds that it loses


@dataclass(frozen=True)
class Workload:
    costs: Sequence[OpCost]
    tokens: int  # of the prefill
    peak: Peak
    sites: Mapping[str, Site]
    weights: Mapping[str, int]  # how many values each site's weights hold
    vocabulary: int
    is_16_bit: bool

    def by_site(self) -> Iterator[tuple[str, list[OpCost]]]:
        """Yield each site's ops, once for each phase."""
        groups: dict[tuple[str, str], list[OpCost]] = defaultdict(list)
        for cost in self.costs:
            groups[cost.site, cost.phase].append(cost)
        return ((site, costs) for (site, _), costs in groups.items())

    def beyond_one_row(self, cost: OpCost) -> float:
        row = (cost.bytes - cost.weight_bytes) / cost.rows
        one = self.peak.seconds(cost.flops / cost.rows, cost.bits, cost.weight_bytes + row)
        return cost.least_seconds(self.peak) - one


def _plain_attention(load: Workload) -> Iterator[Lost]:
    """Scores come from two activations, pass an exponential, and weigh a third."""
    scores: dict[int, OpCost] = {}
    weights: dict[int, OpCost] = {}
    for cost in load.costs:
        for reached in (scores, weights):
            origin = next((reached[v] for v in cost.operands if v in reached), None)
            if origin is None or origin.phase != cost.phase:
                continue
            if cost.kind != "matmul":
                is_exponential = cost.kind in ("reduce.softmax", "exp")
                (weights if is_exponential else reached).update(dict.fromkeys(cost.results, origin))
            elif reached is weights and not cost.weight_bytes:
                # The scores are written, read and written by the softmax, and read.
                moved = 4 * math.prod(origin.shape) * origin.bits / 8
                yield origin, load.peak.seconds(0, origin.bits, moved)
        if cost.kind == "matmul" and not cost.weight_bytes and len(cost.shape) > 1:
            queries = load.tokens if cost.phase == "prefill" else 1
            if min(cost.shape[-2:]) >= queries and max(cost.shape[-2:]) >= load.tokens:
                scores[cost.results[0]] = cost


def _repeated_prefill(load: Workload) -> Iterator[Lost]:
    for cost in load.costs:
        if cost.phase == "decode" and cost.rows >= load.tokens:
            yield cost, load.beyond_one_row(cost)


def _host_transfer(load: Workload) -> Iterator[Lost]:
    for cost in (cost for cost in load.costs if cost.to_host):
        yield cost, WAIT_SECONDS + math.prod(cost.shape) * cost.bits / 8 / LINK_BYTES


def _float32_matmul(load: Workload) -> Iterator[Lost]:
    for _, costs in load.by_site() if load.is_16_bit else ():
        wide = [
            (c, c.least_seconds(load.peak) - load.peak.seconds(c.flops, 16, c.bytes * 16 / c.bits))
            for c in costs
            if c.flops and c.bits >= 32 and not c.masked_flops
        ]
        whole = sum(cost.least_seconds(load.peak) for cost in costs)
        if sum(seconds for _, seconds in wide) > NEGLIGIBLE * whole:
            yield from wide


def _every_expert(load: Workload) -> Iterator[Lost]:
    """Then each token meets nearly all of the mixture's weights."""
    for name, costs in load.by_site():
        experts = load.sites[name].experts if name in load.sites else 0
        routers = (c for c in reversed(costs) if c.kind == "top_k" or "router" in c.kind)
        chosen = next((router.shape[-1] for router in routers), 1)
        products = [cost for cost in costs if cost.rows]
        rows = max((cost.rows for cost in products), default=0)
        is_dense = sum(cost.flops for cost in products) >= 0.9 * 2 * rows * load.weights[name]
        is_grouped = any("grouped" in cost.kind for cost in costs)  # its weights may be packed
        if chosen < experts and is_dense and not is_grouped:
            yield from ((c, c.least_seconds(load.peak) * (1 - chosen / experts)) for c in products)


def _every_logit(load: Workload) -> Iterator[Lost]:
    for name, costs in load.by_site():
        is_outer = name not in load.sites or load.sites[name].level == "outer"
        whole = [c for c in costs if c.phase == "prefill" and c.rows >= load.tokens]
        # Each device may hold a part of the vocabulary.
        if is_outer and sum(c.shape[-1] for c in whole if c.shape) >= load.vocabulary:
            yield from ((cost, load.beyond_one_row(cost)) for cost in whole)


class _Cause(NamedTuple):
    find: Callable[[Workload], Iterator[Lost]]
    detail: str
    fix: str


CAUSES = {
    "unfused_attention": _Cause(
        _plain_attention,
        "Attention is built from plain ops, so every score goes through memory, and that grows "
        "with the square of the length.",
        "Call flash_attention_ragged of max.nn.kernels, on the paged cache.",
    ),
    "decode_repeats_prefill": _Cause(
        _repeated_prefill,
        "A decoding step computes every earlier token again, so it slows down as the text grows.",
        "Pass the graph only a request's active tokens, and keep keys and values in the cache.",
    ),
    "host_transfer": _Cause(
        _host_transfer,
        "A value goes from the GPU to the host in each step, so the host waits for the GPU.",
        "Compute it on the GPU, or pass it as an input that lies on the host.",
    ),
    "float32_matmul": _Cause(
        _float32_matmul,
        "A matmul runs in float32 in a 16-bit model, with twice the bytes and at half the rate or "
        "less.",
        "Keep both operands in 16 bits, and cast the result if it must be wider.",
    ),
    "all_experts": _Cause(
        _every_expert,
        "Every expert runs for every token, and the router only weighs the results.",
        "Group the tokens by expert, with MoE of max.nn.moe or with grouped_matmul_ragged.",
    ),
    "all_logits": _Cause(
        _every_logit,
        "The head runs on every token of a prompt, and only the last one's logits are needed.",
        "Gather each request's last row before the head, unless return_logits asks for more.",
    ),
}


def find_slowness(load: Workload, sources: list[SourceRow], rereads: list[int]) -> list[Slowness]:
    """`rereads` are the sources that took all of a request's tokens while it decoded."""
    findings = []
    for cause, (find, detail, fix) in CAUSES.items():
        groups: dict[object, list[Lost]] = defaultdict(list)
        for cost, seconds in find(load):
            line = sources[cost.source].file, sources[cost.source].line
            is_one = cause in ("decode_repeats_prefill", "all_experts")  # however many its lines
            groups[None if is_one else line].append((cost, seconds))
        for lost in groups.values():
            source = sources[max(lost, key=lambda pair: pair[1])[0].source]
            if cause == "decode_repeats_prefill":
                source = next((sources[at] for at in rereads if sources[at].is_own), source)
            prefill, decode = (_slowest_device(lost, phase) for phase in PHASES)
            findings.append(
                Slowness(
                    cause=cause,
                    sites=list(dict.fromkeys(cost.site for cost, _ in lost)),
                    source=Source.model_validate(source.model_dump()),
                    detail=f"{detail} {_price(load, prefill, decode)}",
                    fix=fix,
                    lost_prefill_seconds=prefill,
                    lost_decode_seconds=decode,
                )
            )
    return sorted(findings, key=lambda f: -f.lost_prefill_seconds - f.lost_decode_seconds)


def _slowest_device(lost: list[Lost], phase: str) -> float:
    return longest((cost, seconds) for cost, seconds in lost if cost.phase == phase)


def _price(load: Workload, prefill: float, decode: float) -> str:
    parts = [f"{duration(prefill)} in a prefill of {load.tokens} tokens"] if prefill else []
    parts += [f"{duration(decode)} in each decoding step"] if decode else []
    return f"On the {load.peak.name}, that costs an estimated {' and '.join(parts) or 'nothing'}."
