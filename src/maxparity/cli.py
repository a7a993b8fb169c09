"""The `maxparity` command."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from maxparity.api import open_run
from maxparity.compare.standalone import compare_folders
from maxparity.errors import InputError, MaxparityError
from maxparity.plan.steps import PACKAGE
from maxparity.records.guess import GuessRequest
from maxparity.report.table import HEADINGS, difference_cells
from maxparity.report.terminal import format_table
from maxparity.workflow.processes import child_environment

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Text = Annotated[str | None, typer.Option()]


@app.callback()
def _about() -> None:
    """Find where a MAX port disagrees with its Hugging Face reference."""


@app.command()
def run(
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Any config key.")
    ] = None,
    config: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE ...")] = None,
    configfile: Annotated[Path | None, typer.Option(help="A YAML file of config keys.")] = None,
    model: Text = None,
    revision: Text = None,
    custom_architectures: Text = None,
    devices: Text = None,
    encoding: Text = None,
    prompts: Text = None,
    out: Text = None,
    store: Text = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Fail unless it is parity.")] = False,
    cores: Annotated[int, typer.Option(min=1, help="How many stages may run at once.")] = 1,
    profile: Annotated[str | None, typer.Option(help="A Snakemake profile.")] = None,
) -> None:
    """Run the workflow and write the report, from any folder."""
    flags = {
        "model": model,
        "revision": revision,
        "custom_architectures": custom_architectures,
        "devices": devices,
        "encoding": encoding,
        "prompts": prompts,
        "out": out,
        "store": store,
        "fresh": "true" if fresh else None,
    }
    pairs = _pairs([*(config or []), *(settings or [])])
    # Snakemake reads values as YAML; quoted, a revision such as 1234e56 stays text.
    pairs += [f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in flags.items() if v is not None]
    if configfile and not configfile.is_file():
        raise InputError(f"--configfile: there is no file at {configfile}.")
    command = [sys.executable, "-m", "snakemake", "check" if check else "report"]
    command += ["--snakefile", str(_snakefile()), "--cores", str(cores)]
    command += ["--profile", profile] if profile else []
    command += ["--configfile", str(configfile)] if configfile else []
    command += ["--config", *pairs] if pairs else []
    os.execv(sys.executable, command)


@app.command()
def compare(
    dir_a: Annotated[Path, typer.Argument(help="The reference: a dump, or .npy files.")],
    dir_b: Annotated[Path, typer.Argument(help="The candidate.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    precision: Annotated[
        str | None,
        typer.Option(help="float32, float16 or bfloat16. Default: what the values show."),
    ] = None,
) -> None:
    """Compare two dumps. Exit 0 if they agree, 1 if not, and 2 on bad input."""
    try:
        result = compare_folders(dir_a, dir_b, precision)
    except MaxparityError as error:
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        rows = [
            [*difference_cells(row), f"{row.error:.1e}", "ok" if row.within_noise else "DIFFERS"]
            for row in result.taps
        ]
        print(format_table([*HEADINGS[:7], "error", "result"], rows), *result.problems, sep="\n")
        print(
            f"tolerance for {result.precision}: a relative error of {result.tolerance:g} "
            f"for any token, and {result.median_tolerance:g} for the median one"
        )
        first = f", first at {result.first_difference}" if result.first_difference else ""
        print("The dumps agree." if result.agree else f"The dumps differ{first}.")
    raise typer.Exit(0 if result.agree else 1)


@app.command("try")
def try_guess(
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Values of the model's config.json."),
    ] = None,
    patch: Annotated[
        Path | None, typer.Option(help="A Python file whose patch(model) alters the reference.")
    ] = None,
    out: Annotated[str, typer.Option(help="The folder of a finished run.")] = "results",
) -> None:
    """Test a guess against the stored dumps. Exit 0 if it reproduces the candidate, 1 if not."""
    if not values and not patch:
        raise InputError("Give a guess: KEY=VALUE, such as rope_theta=10000, or --patch FILE.")
    if patch and not patch.is_file():
        raise InputError(f"--patch: there is no file at {patch}.")
    finished = open_run(out)
    stages = ("check_reference", "dump_reference", "dump_max", "compare")
    request = GuessRequest(
        reference=finished.plan.reference,
        arithmetic=finished.plan.candidate.arithmetic,
        entries={stage: finished.entry(stage) for stage in stages},
        values=dict(pair.split("=", 1) for pair in _pairs(values or [])),
        patch=patch,
    )
    python = str(finished.plan.reference.environment.python)
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, "-P", "-m", "maxparity.stages.guess", request.model_dump_json()]
        status = subprocess.call(
            command, env=child_environment(finished.plan, python, Path(scratch))
        )
    raise typer.Exit(status)


def _pairs(words: list[str]) -> list[str]:
    for word in words:
        if "=" not in word:
            raise InputError(f"Expected KEY=VALUE, and got '{word}'.")
    return words


def _snakefile() -> Path:
    """A wheel carries the workflow inside the package; a checkout has it at the top."""
    packaged = PACKAGE / "_workflow" / "Snakefile"
    return packaged if packaged.exists() else PACKAGE.parents[1] / "Snakefile"


def main() -> None:
    try:
        app()
    except MaxparityError as error:
        print(f"maxparity: {error}", file=sys.stderr)
        sys.exit(2)
