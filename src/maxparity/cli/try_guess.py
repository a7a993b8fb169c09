"""`maxparity try`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from maxparity.api import Run, open_run
from maxparity.errors import InputError, did_you_mean
from maxparity.pipeline.workers.pool import ProcessPool
from maxparity.pipeline.workflow.guessing import run_guess
from maxparity.plan.settings.as_typed import split_pairs
from maxparity.plan.trust import vetted
from maxparity.records.guess import Effect, GuessRequest, GuessResult
from maxparity.records.sites import module_of, name_sites

_PATCH = """\
# Make the reference do what you think that the candidate does.
def patch(model):
    names = [name for name, _ in model.named_modules() if f".{{name}}".endswith({suffix!r})]
    module = model.get_submodule(min(names, key=len))
    original = module.forward

    def forward(*args, **kwargs):
        return original(*args, **kwargs)  # put your guess here

    module.forward = forward
"""


def try_guess(
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Values of the model's config.json."),
    ] = None,
    patch: Annotated[
        Path | None, typer.Option(help="A Python file whose patch(model) alters the reference.")
    ] = None,
    out: Annotated[str, typer.Option(help="The folder of a finished run.")] = "results",
    site: Annotated[
        str | None, typer.Option(help="If the --patch file is missing, start one for this site.")
    ] = None,
) -> None:
    """Test a guess against the stored dumps. Exit 0 if it reproduces the candidate, 1 if not."""
    if not values and not patch:
        raise InputError("Give a guess: KEY=VALUE, such as rope_theta=10000, or --patch FILE.")
    if site and not patch:
        raise InputError("--site starts a patch. Name its file too, such as --patch guess.py.")
    if patch and not site and not patch.is_file():
        raise InputError(f"--patch: there is no file at {patch}. Add --site SITE to start one.")
    finished = open_run(out)
    if patch and site and not patch.exists():
        _start_patch(patch, site, finished)
    stages = ("check_reference", "dump_reference", "dump_max", "compare")
    entries = {stage: finished.entry(stage) for stage in stages}
    checked = finished.verdict.checked
    if checked.get("traced_graph") == "failed" and finished.runner == "compiled":
        entries["dump_max"] = finished.entry("dump_traced")
        entries["compare"] = finished.entry("compare_traced")
    plan, guessed = vetted(finished.plan), split_pairs(values or [])
    request = GuessRequest(plan=plan, entries=entries, values=guessed, patch=patch)
    with closing(ProcessPool(looks_ahead=False)) as pool:
        result = run_guess(pool, request)
    print(*_told(result), sep="\n")
    raise typer.Exit(0 if result.reproduces else 1)


def _told(result: GuessResult) -> Iterator[str]:
    if not result.taps:
        yield "No site was at fault, and the guess changes none beyond the noise."
        return
    for effect in Effect:
        if taps := [tap for tap in result.taps if tap.effect == effect]:
            sites = name_sites(tap.site for tap in taps)
            before, after = max(tap.before for tap in taps), max(tap.after for tap in taps)
            yield f"{effect}: {sites} (error {before:.1e} -> {after:.1e})"
    outcome = "reproduces" if result.reproduces else "does not reproduce"
    yield f"With this guess the reference {outcome} the candidate."


def _start_patch(path: Path, site: str, run: Run) -> None:
    if site not in (sites := set(map(module_of, run.taps("reference")))):
        raise InputError(f"--site: the reference has no site '{site}'.{did_you_mean(site, sites)}")
    with path.open("x", encoding="utf-8") as file:
        file.write(_PATCH.format(suffix=f".{site}"))
    print(f"Wrote {path}, which changes nothing yet. Edit it, and repeat this.", flush=True)
