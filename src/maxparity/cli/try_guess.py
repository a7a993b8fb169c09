"""`maxparity try`."""

import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from maxparity.api import open_run
from maxparity.errors import InputError
from maxparity.plan.typed import split_pairs
from maxparity.records.guess import GuessRequest
from maxparity.store.layout import TRACED_AS
from maxparity.workflow.environment import child_environment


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
    entries = {stage: finished.entry(stage) for stage in stages}
    checked = finished.verdict.checked
    if checked.get("traced_graph") == "failed" and finished.runner == "compiled":
        entries |= {stage: finished.entry(TRACED_AS[stage]) for stage in stages[2:]}
    request = GuessRequest(
        reference=finished.plan.reference,
        arithmetic=finished.plan.candidate.arithmetic,
        entries=entries,
        values=split_pairs(values or []),
        patch=patch,
        alignment=finished.plan.alignment,
    )
    python = str(finished.plan.reference.environment.python)
    with tempfile.TemporaryDirectory() as scratch:
        command = [python, "-P", "-m", "maxparity.diagnose.replay_guess", request.model_dump_json()]
        status = subprocess.call(
            command, env=child_environment(finished.plan, python, Path(scratch))
        )
    raise typer.Exit(status)
