"""Settings as the commands take them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from maxparity.errors import InputError
from maxparity.plan.settings.as_typed import split_pairs, value_of
from maxparity.plan.settings.config import Config
from maxparity.plan.settings.text_files import read_yaml

DEFAULT_FILE = Path("maxparity.yaml")

Text = Annotated[str | None, typer.Option()]
Pairs = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Any config key.")
]
MorePairs = Annotated[list[str] | None, typer.Option("--config", metavar="KEY=VALUE ...")]
ConfigFile = Annotated[Path | None, typer.Option(help=f"A YAML file. Default: {DEFAULT_FILE}.")]


def gather_settings(
    configfile: Path | None, words: list[str], flags: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the settings, and where each was given."""
    configfile = configfile or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    saved = (read_yaml(configfile.expanduser()) if configfile else None) or {}
    if not isinstance(saved, dict):
        raise InputError(f"{configfile} must hold lines such as 'model: my/model'.")
    typed = {key: value_of(key, text) for key, text in split_pairs(words).items()}
    typed |= {key: value for key, value in flags.items() if value is not None}
    origins = dict.fromkeys(saved, str(configfile)) | dict.fromkeys(typed, "--config")
    return json.loads(json.dumps(saved | typed, default=str)), origins


def flags_of(context: typer.Context) -> dict[str, Any]:
    """Return the command's options that are config keys. A switch that is off sets nothing."""
    return {k: v for k, v in context.params.items() if k in Config.model_fields and v is not False}
