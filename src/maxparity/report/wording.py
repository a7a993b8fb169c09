"""The plain sentences with which a page leads."""

from maxparity.records.verdict import Verdict, VerdictName

_HEADLINES: dict[VerdictName, str] = {
    "parity": "The candidate agrees with its reference.",
    "graph": "The candidate computes something other than its reference.",
    "decode_state": "The candidate is right on whole prompts, but goes wrong while it generates.",
    "harness": "The candidate's tokenizer or server differs from its reference.",
    "reference_broken": "The reference is broken, so the candidate was not judged.",
    "comparator_broken": "maxparity failed its own test, so the candidate was not judged.",
    "inconclusive": "The checks that could be made do not settle it.",
}
STATUSES = {
    "confirmed": "With this mistake put in, the reference reproduces the candidate.",
    "suspected": "This cause fits the evidence, but is not proved.",
    "unexplained": "The place is known, but not the cause.",
}


def headline(verdict: Verdict) -> str:
    if verdict.verdict == "inconclusive" and verdict.checked.get("traced_graph") == "passed":
        return "The candidate's graph is right, and other checks remain."
    return _HEADLINES[verdict.verdict]
