"""The commands that start the workflow, and `maxparity init`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from maxparity.cli.arguments import (
    DEFAULT_FILE,
    ConfigFile,
    MorePairs,
    Pairs,
    Text,
    flags_of,
    gather_settings,
)
from maxparity.errors import InputError
from maxparity.pipeline.workflow.folder import RunFolder
from maxparity.plan.settings.as_typed import pack, split_pairs, value_of
from maxparity.plan.settings.config import parse_config
from maxparity.store.files import user_path, workflow_home

Fresh = Annotated[bool, typer.Option("--fresh", help="Measure again.")]
Cores = Annotated[int, typer.Option(min=1, help="How many stages may run at once.")]
Profile = Annotated[str | None, typer.Option(help="A Snakemake profile, such as slurm.")]
GOALS = {
    "check_kernels": "Compile each distinct op alone, and run it against the evaluator.",
    "config_sweep": "Change each key of a miniature's config, and say whether the port follows.",
    "profile": "Say where the port's time goes, by site and line, and what makes it slow.",
}


def run(
    context: typer.Context,
    settings: Pairs = None,
    config: MorePairs = None,
    configfile: ConfigFile = None,
    model: Text = None,
    revision: Text = None,
    custom_architectures: Text = None,
    devices: Text = None,
    encoding: Text = None,
    prompts: Text = None,
    out: Text = None,
    store: Text = None,
    fresh: Fresh = False,
    check: Annotated[bool, typer.Option("--check", help="Fail unless it is parity.")] = False,
    cores: Cores = 1,
    profile: Profile = None,
    check_graph: Annotated[
        bool, typer.Option("--check-graph", help="Never compile; fail unless the graph is right.")
    ] = False,
    require_version: Annotated[
        str | None, typer.Option(help="Stop unless this is that version of maxparity.")
    ] = None,
) -> None:
    """Run the workflow and write the report, from any folder. What follows -- goes to Snakemake."""
    words, passed_on = _split(settings, config)
    if require_version not in (None, version("maxparity")):
        raise InputError(
            f"This is version {version('maxparity')}, and the command needs {require_version}. "
            "Install that one, or remove --require-version."
        )
    try:
        values = _checked(context, configfile, words, passed_on)
        if check and check_graph:
            raise InputError("--check needs a compile, and --check-graph forbids one. Give one.")
    except InputError:
        _withdraw_verdict(configfile, words, out)
        raise
    target = "check" if check else "check_graph" if check_graph else "report"
    os.execv(sys.executable, workflow_command(values, target, cores, profile, passed_on))


def goal_command(target: str) -> Callable[..., None]:
    def run_goal(
        context: typer.Context,
        settings: Pairs = None,
        config: MorePairs = None,
        configfile: ConfigFile = None,
        model: Text = None,
        revision: Text = None,
        custom_architectures: Text = None,
        devices: Text = None,
        encoding: Text = None,
        gpu_type: Text = None,
        out: Text = None,
        store: Text = None,
        fresh: Fresh = False,
        cores: Cores = 1,
        profile: Profile = None,
    ) -> None:
        words, passed_on = _split(settings, config)
        values = _checked(context, configfile, words, passed_on)
        os.execv(sys.executable, workflow_command(values, target, cores, profile, passed_on))

    return run_goal


def _split(settings: list[str] | None, config: list[str] | None) -> tuple[list[str], list[str]]:
    """Return the words that are settings, and those that are Snakemake's."""
    pairs = list(takewhile(lambda word: not word.startswith("-"), settings or []))
    return [*(config or []), *pairs], (settings or [])[len(pairs) :]


def _checked(
    context: typer.Context, configfile: Path | None, words: list[str], passed_on: list[str]
) -> dict[str, Any]:
    values, origins = gather_settings(configfile, words, flags_of(context))
    parse_config(values, origins)
    if any(word.partition("=")[0] in ("--config", "-C") for word in passed_on):
        raise InputError("Give the settings before --, as KEY=VALUE.")
    return values


def _withdraw_verdict(configfile: Path | None, words: list[str], out: str | None) -> None:
    """Leave no stale verdict in the folder that was meant. If that is unknown, touch none."""
    named = [word for word in words if word.startswith("out=")]
    with suppress(InputError):
        if named or out:
            out = out or value_of("out", split_pairs(named)["out"])
        else:
            saved = gather_settings(configfile, [], {})[0]
            # A misspelt key may be `out`.
            parse_config(dict.fromkeys([*saved, *split_pairs(words)]))
            out = saved.get("out")
        RunFolder(user_path(parse_config({"out": out}).out)).withdraw_verdict()


def workflow_command(
    settings: Mapping[str, Any],
    target: str,
    cores: int = 1,
    profile: str | None = None,
    passed_on: Sequence[str] = (),
) -> list[str]:
    command = [
        sys.executable,
        "-m",
        "snakemake",
        target,
        "--snakefile",
        str(workflow_home() / "Snakefile"),
    ]
    if profile:
        own = workflow_home() / "profiles" / Path(profile).name
        command += [
            "--profile",
            str(own) if own.is_dir() and not Path(profile).exists() else profile,
        ]
    # On a cluster --cores would cap the CPUs of each job.
    command += ["--local-cores" if profile and "slurm" in profile else "--cores", str(cores)]
    command += passed_on
    # Snakemake would read each value as YAML.
    return [*command, "--config", pack({k: v for k, v in settings.items() if v is not None})]


def init(path: Annotated[Path, typer.Argument(help="The file to write.")] = DEFAULT_FILE) -> None:
    """Write a commented config, which `maxparity run` then reads."""
    path = path / DEFAULT_FILE if path.is_dir() else path
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write((workflow_home() / "config/config.yaml").read_text(encoding="utf-8"))
    except FileExistsError:
        raise InputError(f"{path} exists, and was left as it is. Give another name.") from None
    option = "" if path == DEFAULT_FILE else f" --configfile {path}"
    print(f"Wrote {path}. Edit it, then run: maxparity run{option}")
