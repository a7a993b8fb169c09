"""Recomputes the figures of a bundle's findings from its slices, and says what it holds."""

import math
from collections.abc import Iterator
from typing import Any

from maxparity.compare.measure.metrics import relative_error
from maxparity.errors import InputError
from maxparity.records.plan import Candidate, Plan, Reference
from maxparity.report.bundle.opened import Bundle
from maxparity.report.provenance import pairs
from maxparity.store.bundle import BundleError


def recompute(bundle: Bundle) -> Iterator[str]:
    """Yield a line for each figure. Raise if one does not follow from its slice."""
    for finding in bundle.verdict.findings if bundle.verdict else []:
        if not finding.figures:
            yield f"{finding.cause}: it rests on no tensor slice"
        for figure in finding.figures:
            try:
                value = float(relative_error(*(row[None] for row in bundle.vectors(figure)))[0])
            except InputError:
                yield f"{finding.cause}: {figure.name} NOT recomputed: its slice was too large"
                continue
            if not math.isclose(value, figure.value, rel_tol=1e-9):
                raise BundleError(
                    f"'{figure.name}' is stated as {figure.value:g}, and is {value:g}."
                )
            yield f"{finding.cause}: {figure.name} is {value:.2g}, as stated"


def contents(bundle: Bundle) -> dict[str, Any]:
    """The bundle of a crash, or of `maxparity compare`, lacks some of these."""
    verdict, plan, provenance = bundle.verdict, bundle.plan, bundle.provenance
    port = provenance.port if provenance else None
    sides: dict[str, Candidate | Reference] = (
        {"candidate": plan.candidate, "reference": plan.reference} if plan else {}
    )
    return {
        "verdict": verdict and verdict.verdict,
        "summary": verdict and verdict.summary,
        "model": plan and plan.candidate.model.name,
        "revision": plan and plan.candidate.model.commit,
        "port": port and port.model_dump(),
        "maxparity": provenance and provenance.maxparity,
        "versions": {name: side.environment.versions for name, side in sides.items()},
    }


def describe(bundle: Bundle) -> Iterator[str]:
    found, verdict = contents(bundle), bundle.verdict
    yield (
        f"verdict: {verdict.verdict}. {verdict.summary}"
        if verdict
        else "verdict: none. It crashed."
    )
    if found["model"]:
        yield f"model: {found['model']} at {found['revision'] or 'no revision of the Hub'}"
    if provenance := bundle.provenance:
        yield f"port: {provenance.port or 'none'}"
        yield f"maxparity: {provenance.maxparity}"
    yield from (f"{side}: {pairs(own, ' ')}" for side, own in found["versions"].items())


def environment_differences(before: Plan, after: Plan) -> list[str]:
    """Say how the conditions of two runs differ."""
    old, new = _facts(before), _facts(after)
    return [
        f"{name}: {old.get(name, 'none')} then, {new.get(name, 'none')} now"
        for name in dict.fromkeys([*old, *new])
        if old.get(name) != new.get(name)
    ]


def _facts(plan: Plan) -> dict[str, str]:
    candidate = plan.candidate
    facts = {
        "devices": candidate.devices,
        "encoding": candidate.encoding,
        **plan.hardware,
        **plan.settings,
    }
    facts |= {
        f"max_args {k}": str(v) for k, v in (candidate.max_args | candidate.max_arg_files).items()
    }
    facts |= {"the port": candidate.port.digest[:12]} if candidate.port else {}
    facts |= {"the trusted reference": plan.baseline.name} if plan.baseline else {}
    facts |= {f"maxparity's {stage}": digest[:12] for stage, digest in plan.code.items()}
    for side, run in (("candidate", candidate), ("reference", plan.reference)):
        environment = run.environment
        facts |= {
            f"{side}'s {k}": v for k, v in (environment.packages | environment.versions).items()
        }
        facts |= {f"{side}'s {k} sources": v[:12] for k, v in environment.sources.items()}
        facts |= {f"{side}'s {k}": v[:12] for k, v in run.model.files.items()}
        facts[f"{side}'s attention"] = str(run.attention)
    return facts
