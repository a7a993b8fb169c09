"""`maxparity verify` and `maxparity reproduce`."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from maxparity.api import open_bundle, open_run
from maxparity.cli.arguments import Pairs, Text, gather_settings
from maxparity.cli.run import workflow_command
from maxparity.errors import InputError
from maxparity.plan.settings.config import Config, parse_config
from maxparity.plan.trust import BUILT_IN_ATTENTIONS
from maxparity.records.plan import Plan
from maxparity.records.verdict import Verdict
from maxparity.report.bundle.verify import contents, describe, environment_differences, recompute
from maxparity.report.terminal import printable
from maxparity.store.bundle import BundleError, extract
from maxparity.store.layout import WORK

BundleFile = Annotated[Path, typer.Argument(help="An audit.zip.")]

# Nothing that runs code, names a program, or says where to write or connect comes from a bundle.
_TAKEN = (
    "devices", "encoding", "quantisation", "alignment", "candidate_backend", "reference_backend",
    "reference_encoding", "check_text", "new_tokens", "miniature", "layers", "gpu_type",
    "all_rows",
)  # fmt: skip


def verify(
    bundle: BundleFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check every digest, and recompute the findings' figures. Exit 0 if all hold, 1 if not."""
    try:
        opened = open_bundle(bundle)
        figures, found = list(recompute(opened)), contents(opened)
    except BundleError as error:
        failure = {"verified": False, "error": str(error)}
        print(json.dumps(failure) if as_json else printable(f"FAILED: {error}"))
        raise typer.Exit(1) from None
    if as_json:
        rest = {"figures": figures, "omitted": opened.omitted}
        return print(json.dumps({"verified": True, **found, **rest}, indent=2))
    lines = [*describe(opened), *figures]
    lines += [f"left out for its size: {name}" for name in opened.omitted]
    lines += [f"verified: {len(opened.files)} files match their digests."]
    return print(printable("\n".join(lines)))


def reproduce(
    bundle: BundleFile,
    settings: Pairs = None,
    model: Text = None,
    custom_architectures: Text = None,
    out: Annotated[Path, typer.Option(help="The new run's folder.")] = Path("results/reproduced"),
    store: Text = None,
    trust_port: Annotated[bool, typer.Option("--trust-port", help="Run the bundled port.")] = False,
) -> None:
    """Rerun a bundle's case, and list what differs. Exit 0 if the verdict is the same, 1 if not."""
    opened = open_bundle(bundle)
    files, before = opened.files, opened.plan
    if before is None:
        raise InputError(f"{bundle} holds no plan, so there is nothing to rerun.")
    flags = {"model": model, "custom_architectures": custom_architectures, "store": store}
    given = gather_settings(Path("/dev/null"), settings or [], flags)[0]
    (out / WORK).mkdir(parents=True, exist_ok=True)
    inputs = Path(tempfile.mkdtemp(prefix="inputs-", dir=out / WORK))  # earlier ones may be edited
    config = _settings(before, inputs) | given | {"out": str(out)}
    key = "custom_architectures" if before.candidate.backend == "max" else "candidate_patch"
    if before.candidate.port and key not in given:
        config[key] = _port(files, before.candidate.port.snapshot.name, inputs, key, trust_port)
    for name in ("model", "reference"):
        if before.config.get(name) and name not in config:
            raise InputError(f"The bundle's {name} was a local file. Give your copy: {name}=PATH.")
    parse_config(config)
    if subprocess.call(workflow_command(config, "report")):
        raise typer.Exit(2)
    after, old = open_run(out), opened.verdict
    lines = environment_differences(before, after.plan) or ["nothing"]
    is_same = old is not None and _outcome(old) == _outcome(after.verdict)
    print(printable("\n  ".join(["\nHow this run differs from the bundle's:", *lines])))
    was = old.verdict if old else "a crash"
    print(
        f"{'reproduced' if is_same else 'NOT reproduced'}: {was} then, {after.verdict.verdict} now."
    )
    raise typer.Exit(0 if is_same else 1)


def _settings(plan: Plan, inputs: Path) -> dict[str, Any]:
    defaults, candidate = Config().model_dump(), plan.candidate
    config = {
        key: plan.config[key]
        for key in _TAKEN
        if plan.config.get(key, defaults[key]) != defaults[key]
    }
    config |= {"devices": candidate.devices, "encoding": candidate.encoding}
    config |= {"compile": "never"} if plan.compile == "never" else {}
    config["max_args"] = {k: v for k, v in candidate.max_args.items() if isinstance(v, int | float)}
    config["max_args"] |= {k: v for k, v in candidate.max_args.items() if k == "kv_cache_format"}
    config["debug"] = {k: v for k, v in candidate.debug.items() if k != "ir-output-dir"}
    config["debug"] |= dict.fromkeys(plan.checks, "")
    for key in ("reference_attention", "candidate_attention"):
        config |= {key: plan.config[key]} if plan.config.get(key) in BUILT_IN_ATTENTIONS else {}
    if candidate.model.commit:
        config |= {"model": candidate.model.name, "revision": candidate.model.commit}
    if (
        plan.config.get("reference")
        and plan.reference.model.commit
        and not (plan.baseline and plan.baseline.path)
    ):
        config["reference"] = plan.reference.model.name
    config |= {"control_model": plan.control.name} if plan.control and plan.control.commit else {}
    if prompts := [
        p.model_dump(exclude_none=True) for p in plan.prompts if p.name.startswith("user")
    ]:
        (inputs / "prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)), encoding="utf-8")
        config["prompts"] = str(inputs / "prompts.jsonl")
    return config


def _port(files: Mapping[str, bytes], name: str, inputs: Path, key: str, is_trusted: bool) -> str:
    if not any(path.startswith("port/") for path in files):
        raise InputError(f"The bundle does not hold the port's source. Give your copy: {key}=PATH.")
    if not is_trusted:
        raise InputError(
            "The bundle's port is code. Read it (port/ in the zip), then add --trust-port."
        )
    return str(extract(files, "port", inputs) / name)


def _outcome(verdict: Verdict) -> object:
    return verdict.verdict, sorted((f.cause, f.status, f.sites) for f in verdict.findings)
