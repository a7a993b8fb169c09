"""The plain sentences with which a page leads, and those that explain its terms."""

from maxparity.records.verdict import CheckName, Status, Verdict, VerdictName

_HEADLINES: dict[VerdictName, str] = {
    "parity": "The candidate agrees with its reference in all that was checked.",
    "graph": "The candidate computes something other than its reference.",
    "decode_state": "The candidate is right on whole prompts, but goes wrong while it generates.",
    "harness": "The candidate's tokenizer or server differs from its reference.",
    "reference_broken": "The reference is broken, so the candidate was not judged.",
    "comparator_broken": "maxparity failed its own test, so the candidate was not judged.",
    "inconclusive": "The checks that could be made do not settle it.",
}
_OF_KERNELS = {
    "kernel_limit": "The candidate's layers are right, but MAX lacks a kernel that they need.",
    "kernel_differs": "The candidate's layers are right, but one of MAX's kernels is not.",
}
_WHY_IT_MATTERS: dict[VerdictName, str] = {
    "decode_state": "A server does not run whole prompts. It goes token by token through a cache, "
    "among other requests, so its users can get wrong text although every layer is right.",
    "harness": "The model gets other tokens than the reference does, or its answer is put together "
    "otherwise, so its users can get wrong text although every layer is right.",
}
STATUSES: dict[Status, str] = {
    "confirmed": "With this mistake put in, the reference reproduces the candidate.",
    "suspected": "This cause fits the evidence, but is not proved.",
    "unexplained": "The difference was measured, but its cause was not found.",
}
_CHECKS: dict[CheckName, str] = {
    "traced_graph": "Every layer of the graph that MAX builds, evaluated with no compile",
    "compiled_graph": "The model as it really runs, on whole prompts",
    "decoding": "Token by token through the cache, in batches and in chunks",
    "tokenizer": "The prompt's ids, the chat template and the stop tokens",
    "server": "The answers of a real max serve",
}
_ENCODERS_CHECKS: dict[CheckName, str] = {
    "decoding": "The pooled embedding, alone and in batches of mixed lengths",
    "tokenizer": "The text's ids, and where it is cut",
}
_ENCODERS_HEADLINES: dict[VerdictName, str] = {
    "decode_state": "The candidate is right on one text, but goes wrong in a batch.",
    "harness": "The candidate's tokenizer, pooling or server differs from its reference.",
}


def why_it_matters(verdict: Verdict, generates: bool) -> str:
    return _WHY_IT_MATTERS.get(verdict.verdict, "") if generates else ""


def checks(generates: bool) -> dict[CheckName, str]:
    return _CHECKS if generates else _CHECKS | _ENCODERS_CHECKS


def headline(verdict: Verdict, generates: bool = True) -> str:
    if verdict.verdict == "graph" and verdict.findings and verdict.findings[0].cause in _OF_KERNELS:
        return _OF_KERNELS[verdict.findings[0].cause]
    if verdict.verdict == "inconclusive" and verdict.has_right_graph:
        return "The candidate's graph is right, and other checks remain."
    if verdict.verdict == "inconclusive" and (gaps := verdict.blocking):
        aspects = ", ".join(row.aspect.replace("_", " ") for row in gaps)
        return f"The checks did not reach all of the candidate: {aspects}."
    return (_HEADLINES if generates else _HEADLINES | _ENCODERS_HEADLINES)[verdict.verdict]
