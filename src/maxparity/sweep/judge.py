"""Says whether the candidate follows a key, from its dumps before and after the key changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from maxparity.compare.judge.local import Judged
from maxparity.compare.measure.floor import LOCAL_RULES
from maxparity.compare.measure.metrics import relative_error
from maxparity.records.results import FAULTY
from maxparity.records.sites import family, name_sites
from maxparity.records.verdict import NotChecked
from maxparity.store.dumps.tensors import Array
from maxparity.sweep.records import KeyResult, SweptKey, Variant

GROWTH = 30  # by so much, an error that was there before must grow to be blamed on the key
_NO_CHANGE = LOCAL_RULES["float32"].least  # logits that move less than this have not changed


@dataclass(frozen=True)
class ReplayedDump:
    """One dump of the candidate, replayed against one reference."""

    judged: list[Judged]
    logits: Array
    is_covered: bool = True
    read_ops: Mapping[str, str] = field(default_factory=dict)  # tap -> an op that was only read

    @property
    def shares(self) -> dict[str, Array]:
        """Give each token's error at each tap, in limits."""
        return {
            j.local.tap: j.tokens["error"] / j.tokens["limit"]
            for j in self.judged
            if j.tokens and j.local.state != "equivalent"
        }

    def taps(self, *states: str) -> list[str]:
        return [j.local.tap for j in self.judged if j.local.state in states]

    def sites(self, taps: list[str]) -> list[str]:
        return list(dict.fromkeys(j.local.site for j in self.judged if j.local.tap in taps))


def judge_key(
    variant: Variant, first: ReplayedDump, now: ReplayedDump, against_first: ReplayedDump | None
) -> SweptKey | NotChecked:
    """`against_first` holds the new dump to the first reference, if both have the same weights."""

    def found(result: KeyResult, taps: list[str], detail: str = "") -> SweptKey:
        key, change, sites = variant.key, variant.change, now.sites(taps)
        return SweptKey(key=key, result=result, sites=sites, change=change, detail=detail)

    def unsettled(reason: str) -> NotChecked:
        return NotChecked(check=variant.key, reason=reason)

    shares, before = now.shares, against_first.shares if against_first else {}
    acts = [t for t in shares if t not in before or np.any(_gap(shares[t], before[t]) > 1)]
    faults, unknown = now.taps(*FAULTY), set(now.taps("unjudged")) & set(acts)
    new = [tap for tap in faults if _is_new(tap, shares[tap], first)]
    is_unchanged = _is_unchanged(now.logits, first.logits)
    if unknown and (is_unchanged or not new):
        where = name_sites(now.sites(list(unknown)))
        return unsettled(f"The evaluator does not know an op at {where}.")
    blamed = (acts if against_first else faults) if is_unchanged else new
    if blamed and all(tap in now.read_ops for tap in blamed):
        return unsettled(
            f"The candidate seems not to follow it at {name_sites(now.sites(blamed))}, but the "
            f"evaluator has {now.read_ops[blamed[0]]} from a reading of its source alone."
        )
    if is_unchanged:
        return found("ignored", blamed, "The reference changes, and the candidate does not.")
    if new:
        if against_first and not set(new) & set(against_first.taps(*FAULTY)):
            return found("wrong", new, "There the candidate still computes with the first value.")
        return found("wrong", new, "Both sides change, and the candidate changes differently.")
    if not now.is_covered:
        return unsettled("Too few sublayers could be matched to the reference's.")
    old = [tap for tap in faults if tap in acts]
    errors = [j.tokens["error"] for j in now.judged if j.local.tap in old]
    sound = min((_sound_tokens(error, variant.effect) for error in errors), default=None)
    if max(variant.effect[:sound], default=0) < variant.least_effect:
        where = name_sites(now.sites(old))
        return unsettled(f"The candidate differs at {where} with either value. Fix that first.")
    if not acts:
        return unsettled("At this encoding, no site tells the two values apart.")
    return found("followed", [])


def _gap(a: Array, b: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(a == b, 0, np.abs(a - b))


def _is_unchanged(logits: Array, earlier: Array) -> bool:
    return logits.shape == earlier.shape and bool(
        (relative_error(logits, earlier) <= _NO_CHANGE).all()
    )


def _is_new(tap: str, shares: Array, first: ReplayedDump) -> bool:
    """A fault that the first config shows too, by the same token, is not this key's."""
    like = [own for name, own in first.shares.items() if family(name) == family(tap)]
    same = [own for own in like if len(own) == len(shares)] or [np.zeros(len(shares))]
    earlier = np.maximum.accumulate(np.max(same, axis=0))
    return bool((shares > np.where(earlier > 0.5, GROWTH * earlier, 1)).any())


def _sound_tokens(error: Array, effect: list[float]) -> int:
    """Count the tokens before the first whose error is not small beside the key's effect."""
    large = np.flatnonzero(GROWTH * error > max(effect))
    return len(effect) - len(error) + int(large[0]) if len(large) else len(effect)
