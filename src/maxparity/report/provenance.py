"""What a run was made on, as a record and as the table of a page."""

import json
from importlib.metadata import version

from maxparity.plan.port import files_of
from maxparity.records.plan import ModelFiles, Plan
from maxparity.records.verdict import Provenance
from maxparity.verdict.run_results import RunResults


def provenance_of(plan: Plan) -> Provenance:
    model, port = plan.candidate.model, plan.candidate.port
    return Provenance(
        maxparity=version("maxparity"),
        model=model.name,
        revision=model.commit,
        port=files_of(port) if port else None,
    )


def what_ran(run: RunResults) -> dict[str, str]:
    plan = run.plan
    candidate, reference, provenance = plan.candidate, plan.reference, provenance_of(plan)
    devices = f"pretend {candidate.devices}" if candidate.is_pretend else candidate.devices
    facts = {
        "maxparity": provenance.maxparity,
        "Model": _model(candidate.model),
        "Candidate": (
            f"{run.preflight.architecture} ({run.preflight.module_api}), "
            f"{candidate.encoding} on {devices}"
        ),
        "Traced for": candidate.target.name if candidate.target and plan.traces else "",
        "Port": str(provenance.port or "none"),
        "max_args": json.dumps(candidate.max_args) if candidate.max_args else "",
        "Candidate's libraries": pairs(candidate.environment.versions, " "),
        "Reference": f"{_model(reference.model)}, {reference.attention} attention",
        "Reference's libraries": pairs(reference.environment.versions, " "),
        "Trusted reference": plan.baseline.name if plan.baseline else "",
        "Quantisation": str(candidate.quantisation or ""),
        "MODULAR_DEBUG": pairs(candidate.debug, "=").replace("=,", ",").rstrip("="),
        "Control": _control(run),
        "Hardware": ", ".join(plan.hardware.values()),
        "Settings": pairs(plan.settings, "="),
    }
    return {label: text for label, text in facts.items() if text}


def _control(run: RunResults) -> str:
    control, name = run.plan.control, run.validation.control
    return _model(control) if control and control.name == name else name


def _model(model: ModelFiles) -> str:
    return f"{model.name} at {model.commit}" if model.commit else f"{model.name} (local)"


def pairs(values: dict[str, str], joint: str) -> str:
    return ", ".join(f"{name}{joint}{value}" for name, value in values.items())
