"""`maxparity watch`."""

import signal
from contextlib import suppress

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
from maxparity.plan.settings.config import Config, parse_config


def watch(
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
) -> None:
    """Run again at every save. Nothing is compiled unless you add compile=auto."""
    # It imports Snakemake, for which no other command should wait.
    from maxparity.pipeline.workflow.watch import Watch  # noqa: PLC0415

    def read_config() -> Config:
        words = [*(config or []), *(settings or [])]
        values, origins = gather_settings(configfile, words, flags_of(context))
        found = parse_config(values, origins)
        # A config file's `compile` is meant for `run`.
        is_asked = origins.get("compile") == "--config" or found.candidate_backend == "torch"
        return found if is_asked else found.model_copy(update={"compile": "never"})

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Watch(read_config, [(configfile or DEFAULT_FILE).expanduser()]).forever()
