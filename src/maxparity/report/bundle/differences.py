"""How the conditions of two runs differ."""

from maxparity.records.plan import Plan


def environment_differences(before: Plan, after: Plan) -> list[str]:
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
