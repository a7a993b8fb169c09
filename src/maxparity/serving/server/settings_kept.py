"""Checks, with no server, that a request's sampling settings reach the sampler."""

from collections.abc import Callable, Mapping
from typing import Any

from maxparity.records.serving import Mismatch, Served, Subcheck
from maxparity.serving.server.harness import with_reach
from maxparity.serving.server.sampler import Sampler, sampler_of

# For a request's settings: those that MAX resolves, and those in the port's context.
Resolve = Callable[[Mapping[str, Any]], tuple[Mapping[str, Any], Mapping[str, Any]]]

TITLE = "sampling settings, with no server"
_EVERY = vars(Sampler(0.7, 13, 0.85, 0.05, 1.1, 0.3, 0.2)) | {"seed": 7}
# Keys of generation_config.json that change what transformers generates.
_OF_TRANSFORMERS = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "num_beams": 1}
_OF_TRANSFORMERS |= {"no_repeat_ngram_size": 0}


def check_settings(resolve: Resolve, stated: Mapping[str, Any]) -> Served:
    for cause, asked in (
        ("generated_tokens", {"temperature": 0}),
        ("sampling", _EVERY),
        ("sampling", {}),
    ):
        right, own = resolve(asked)
        keys = [key for key in (asked or vars(Sampler())) if own[key] != right[key]]
        if changes := ", ".join(f"{key}={own[key]} for {right[key]}" for key in keys):
            kind = "that sets them" if asked else "that leaves them to the defaults"
            detail = f"In a request {kind}, the port's tokenizer puts {changes}."
            failed = Subcheck(name=TITLE, state="failed", detail=detail)
            found = Mismatch(cause=cause, detail=detail)
            return with_reach("tokenizer", Served(subchecks=[failed], mismatches=[found], notes=[]))
    passed = Subcheck(name=TITLE, state="passed", detail="They reach the sampler as they are sent.")
    return Served(subchecks=[passed], mismatches=[], notes=_unhonoured(own, stated))


def _unhonoured(own: Mapping[str, Any], stated: Mapping[str, Any]) -> list[str]:
    wanted = vars(sampler_of(stated))
    keys = [key for key in wanted if key in stated and own[key] != wanted[key]]
    keys += [key for key, off in _OF_TRANSFORMERS.items() if stated.get(key) not in (None, off)]
    listed = ", ".join(f"{key}={stated[key]}" for key in keys)
    return [f"generation_config.json asks for {listed}, which MAX does not apply."] * bool(keys)
