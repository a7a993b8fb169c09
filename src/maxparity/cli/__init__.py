"""The `maxparity` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from maxparity.cli import bundles, compare_folders, doctor, fix, gc, run, try_guess, watch
from maxparity.errors import MaxparityError
from maxparity.report.terminal import printable

app = typer.Typer(
    help="Find where a MAX port disagrees with its Hugging Face reference.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"maxparity {version('maxparity')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(run.run)
app.command()(watch.watch)
app.command()(fix.fix)
for goal, text in run.GOALS.items():
    app.command(goal, help=f"{text} What follows -- goes to Snakemake.")(run.goal_command(goal))
    if "_" in goal:
        app.command(goal.replace("_", "-"), hidden=True)(run.goal_command(goal))
app.command()(run.init)
app.command()(doctor.doctor)
app.command("try")(try_guess.try_guess)
app.command()(compare_folders.compare)
app.command()(bundles.verify)
app.command()(bundles.reproduce)
app.command()(gc.gc)


def main() -> None:
    try:
        app()
    except (MaxparityError, OSError) as error:
        print(printable(f"maxparity: {error}"), file=sys.stderr)
        sys.exit(2)
