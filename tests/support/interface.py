"""Lists what programs may rely on, one line for each name, argument, flag and field."""

import inspect
import subprocess
import sys

import typer

import maxparity
from maxparity import api
from maxparity.cli import app
from maxparity.plan.settings.config import Config
from maxparity.records.verdict import Finding, NotChecked, Verdict


def interface(checkout):
    lines = [f"key {name}={field.default!r}" for name, field in Config.model_fields.items()]
    for command, found in typer.main.get_command(app).commands.items():
        lines += [f"command {command} {flag}" for param in found.params for flag in param.opts]
    methods = [f for name, f in vars(api.Run).items() if inspect.isfunction(f) and name[0] != "_"]
    for function in (maxparity.tap, api.open_run, *methods):
        for at, found in enumerate(inspect.signature(function).parameters.values()):
            default = "" if found.default is found.empty else f"={found.default!r}"
            lines.append(f"function {function.__qualname__} {at} {found.name}{default}")
    for kind in (Verdict, Finding, NotChecked):
        lines += [f"field {kind.__name__}.{f.alias or n}" for n, f in kind.model_fields.items()]
    listing = [sys.executable, "-m", "snakemake", "--list-target-rules"]
    targets = subprocess.check_output(listing, cwd=checkout, text=True).splitlines()
    return lines + [f"target {line.split()[0]}" for line in targets]
