"""`maxparity compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from maxparity.compare.judge.standalone import compare_folders
from maxparity.errors import MaxparityError
from maxparity.report.pages.folders import write_folder_report
from maxparity.report.tap_table import PLAIN_HEADINGS, plain_cells
from maxparity.report.terminal import format_table, printable


def compare(
    dir_a: Annotated[Path, typer.Argument(help="The reference: a dump, or .npy files.")],
    dir_b: Annotated[Path, typer.Argument(help="The candidate.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    precision: Annotated[
        str | None,
        typer.Option(help="float32, float16 or bfloat16. Default: what the values show."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write a report to this folder.")] = None,
) -> None:
    """Compare two dumps. Exit 0 if they agree, 1 if not, and 2 on bad input."""
    try:
        result = compare_folders(dir_a, dir_b, precision)
    except MaxparityError as error:
        if as_json:
            print(json.dumps({"error": str(error)}))
        raise
    if out:
        write_folder_report(result, out)
    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        table = format_table(PLAIN_HEADINGS, list(map(plain_cells, result.taps)))
        print(printable("\n".join([table, *result.problems, *result.false_cliffs])))
        print(
            f"tolerance for {result.precision}: a relative error of {result.tolerance:g} "
            f"for any token, and {result.median_tolerance:g} for the median one"
        )
        first = f", first at {result.first_difference}" if result.first_difference else ""
        print("The dumps agree." if result.agree else f"The dumps differ{first}.")
    raise typer.Exit(0 if result.agree else 1)
