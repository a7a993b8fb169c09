"""Causes of the first non-finite value. A replay proves one by failing on the same tokens."""

from collections.abc import Sequence

import numpy as np

from maxparity.diagnose.mistake import Guess, Mistake
from maxparity.diagnose.module_replay import ModuleReplay
from maxparity.diagnose.proof import Claim, Proof
from maxparity.reference.arithmetic import Precision


def explain_non_finite(replay: ModuleReplay, audited: Sequence[Mistake]) -> Claim | None:
    site = replay.subject.site
    spoilt = np.concatenate([~np.isfinite(s.target).all(axis=1) for s in replay.samples])
    proof = Proof(before=np.inf, after=np.nan, tokens=len(spoilt), held_out=False, doubt=None)

    def reproduces(guesses: list[Guess], precision: Precision) -> bool:
        outputs = [replay.run(guesses, sample, precision) for sample in replay.samples]
        return np.array_equal(
            np.concatenate([~np.isfinite(o).all(axis=1) for o in outputs]), spoilt
        )

    if reproduces([], replay.high):
        return None  # the input that it inherited is to blame, whatever we try
    for mistake in audited:
        if reproduces([Guess(mistake)], replay.arithmetic):
            texts = (mistake.cause, mistake.does, mistake.instead, mistake.fix)
            return Claim(site, *texts, proof, weights=mistake.weights)
    narrow: list[Precision] = [replay.arithmetic, "float16"]
    for precision in narrow:
        if reproduces([], precision):
            fix = "Run this module in bfloat16 or float32, or rescale its values."
            does, instead = f"overflows {precision}", f"stays finite in {replay.high}"
            return Claim(site, "overflow", does, instead, fix, proof)
    return None
