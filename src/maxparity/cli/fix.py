"""`maxparity fix`."""

import signal
from typing import Annotated

import typer

from maxparity.cli.arguments import ConfigFile, MorePairs, Pairs, Text, flags_of, gather_settings
from maxparity.cli.run import Fresh
from maxparity.fix.loop import ROUNDS
from maxparity.fix.words import render_fix
from maxparity.plan.settings.config import parse_config
from maxparity.store.files import user_path


def fix(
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
    write: Annotated[
        bool, typer.Option("--write", help="Change the port's own files, if the copy passes.")
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, help="The most copies to check.")] = ROUNDS,
) -> None:
    """Patch a copy of the port until its graph passes. Exit 0 if it does, and 1 if not."""
    # It imports Snakemake, for which no other command should wait.
    from maxparity.fix.port import fix_port, port_to_fix  # noqa: PLC0415

    words = [*(config or []), *(settings or [])]
    found = parse_config(*gather_settings(configfile, words, flags_of(context)))
    port = port_to_fix(found)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = fix_port(found, rounds, write)
    print(f"\n{render_fix(result, port, user_path(found.out))}")
    raise typer.Exit(0 if result.passes else 1)
