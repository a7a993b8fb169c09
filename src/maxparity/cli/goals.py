"""`maxparity config_sweep` and `maxparity profile`."""

import os
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Annotated

import typer

from maxparity.cli.arguments import ConfigFile, MorePairs, Pairs, Text, flags_of, gather_settings
from maxparity.cli.run import workflow_command
from maxparity.errors import InputError
from maxparity.plan.settings.config import parse_config

_HELP = {
    "config_sweep": "Change each key of a miniature's config, and say whether the port follows.",
    "profile": "Say where the port's time goes, by site and line, and what makes it slow.",
}


def add_commands(app: typer.Typer) -> None:
    for target, text in _HELP.items():
        app.command(target, help=f"{text} What follows -- goes to Snakemake.")(_command(target))
    app.command("config-sweep", hidden=True)(_command("config_sweep"))


def _command(target: str) -> Callable[..., None]:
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
        gpu_type: Text = None,
        out: Text = None,
        store: Text = None,
        fresh: Annotated[bool, typer.Option("--fresh", help="Measure again.")] = False,
        cores: Annotated[int, typer.Option(min=1, help="How many stages may run at once.")] = 1,
        profile: Annotated[
            str | None, typer.Option(help="A Snakemake profile, such as slurm.")
        ] = None,
    ) -> None:
        pairs = list(takewhile(lambda word: not word.startswith("-"), settings or []))
        words, passed_on = [*(config or []), *pairs], (settings or [])[len(pairs) :]
        values, origins = gather_settings(configfile, words, flags_of(context))
        parse_config(values, origins)
        if any(word.partition("=")[0] in ("--config", "-C") for word in passed_on):
            raise InputError("Give the settings before --, as KEY=VALUE.")
        os.execv(sys.executable, workflow_command(values, target, cores, profile, passed_on))

    return run
