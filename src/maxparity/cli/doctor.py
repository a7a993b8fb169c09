"""`maxparity doctor`."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import typer

from maxparity.cli.arguments import ConfigFile, MorePairs, Pairs, Text, flags_of, gather_settings
from maxparity.errors import InputError, MaxparityError
from maxparity.pipeline.build import build
from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.route import Route
from maxparity.pipeline.workers.environment import child_environment
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.plan.host import hardware
from maxparity.plan.host.disk import dump_bytes, require_room
from maxparity.plan.host.gpus import visible_gpus
from maxparity.plan.resolve import resolve
from maxparity.plan.settings.cases import SheetRow, read_cases
from maxparity.plan.settings.config import Config, parse_config
from maxparity.records.plan import Environment, Plan
from maxparity.records.results import Preflight
from maxparity.report.terminal import printable
from maxparity.store.dumps.sampling import WHOLE_UP_TO
from maxparity.store.files import user_path

SHORT_PROBE = 40  # tokens, roughly


def doctor(
    context: typer.Context,
    settings: Pairs = None,
    config: MorePairs = None,
    configfile: ConfigFile = None,
    model: Text = None,
    custom_architectures: Text = None,
    revision: Text = None,
    devices: Text = None,
    encoding: Text = None,
    prompts: Text = None,
    out: Text = None,
    store: Text = None,
) -> None:
    """Check imports, versions, devices and disk, and build the port's graph with no compile."""
    words = [*(config or []), *(settings or [])]
    values, origins = gather_settings(configfile, words, flags_of(context))
    parsed = parse_config(values, origins)
    results = [_report("devices", _devices)]
    results += [_report(key, partial(_writable, key, parsed)) for key in ("out", "store")]
    cases = read_cases(user_path(parsed.cases)) if parsed.cases else {"": SheetRow({})}
    for name, own in ((name, case.settings) for name, case in cases.items()):
        sources = origins | dict.fromkeys(own, parsed.cases or "")
        results += _check_case(f"{name}: " if name else "", values | own | {"cases": None}, sources)
    raise typer.Exit(0 if all(results) else 1)


def _check_case(label: str, values: dict[str, Any], origins: dict[str, str]) -> list[bool]:
    with tempfile.TemporaryDirectory() as scratch:
        plans: list[Plan] = []

        def plan_it() -> str:
            plans.append(
                resolve(parse_config(values | {"out": scratch, "store": scratch}, origins))
            )
            return " ".join([f"{plans[0].candidate.model.name} is there.", *plans[0].warnings])

        if not _report(f"{label}settings", plan_it):
            return [False]
        (plan,) = plans
        checks: dict[str, Callable[[], str]] = {
            "reference": _importing(plan, plan.reference.environment),
            "candidate": _importing(plan, plan.candidate.environment),
            "disk": partial(_disk, plan, user_path(parse_config(values).store)),
            "port": partial(_registration, plan),
        }
        return [_report(label + name, check) for name, check in checks.items()]


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        passed, text = True, check()
    except MaxparityError as error:
        passed, text = False, str(error)
    print(printable(f"{'ok' if passed else 'FAILED':6} {name}: {text}"), flush=True)
    return passed


def _devices() -> str:
    gpus = "; ".join(dict.fromkeys(visible_gpus())) or "no GPU"
    return f"{hardware.describe_cpu()}; {gpus}."


def _importing(plan: Plan, environment: Environment) -> Callable[[], str]:
    def check() -> str:
        modules = (
            "max.engine, transformers" if "max" in environment.versions else "torch, transformers"
        )
        python = str(environment.python)
        done = subprocess.run(
            [python, "-P", "-c", f"import maxparity, {modules}, pyarrow"],
            env=child_environment(plan, python, plan.out),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise InputError(
                f"{done.stderr.strip().rpartition(chr(10))[2]} Reinstall it in {python}."
            )
        return ", ".join(f"{name} {version}" for name, version in environment.versions.items())

    return check


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def _writable(key: str, config: Config) -> str:
    folder = user_path(getattr(config, key))
    try:
        tempfile.TemporaryFile(dir=_nearest(folder)).close()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written to: {error.strerror}. Set '{key}' to a folder of your own."
        ) from None
    return f"{folder} can be written to."


def _disk(plan: Plan, store: Path) -> str:
    existing = _nearest(store)
    lengths = [*plan.filler_probes.values(), *[SHORT_PROBE] * len(plan.prompts)]
    rows = [(length, min(length, WHOLE_UP_TO)) for length in lengths]
    needed = sum(dump_bytes(plan.reference.model.sizes, rows, side) for side in (True, False))
    require_room(existing, needed)
    free = shutil.disk_usage(existing).free
    return f"a run needs up to {needed / 1e9:.2g} GB, of {free / 1e9:.0f} GB free."


def _registration(plan: Plan) -> str:
    route = Route(plan, STAGES)
    with closing(ProcessPool(looks_ahead=False)) as pool:
        build(route, "preflight", plan.out / "preflight.log", pool)
    found, candidate = route.result("preflight", Preflight), route.plan.candidate
    whose = "The port's" if candidate.port else "The built-in"
    where = f"pretend {candidate.devices}" if candidate.is_pretend else candidate.devices
    built = route.plan.untraced or "Its graph builds, and its weights have the graph's names."
    return f"{whose} {found.architecture} ({found.module_api}) would run on {where}. {built}"
