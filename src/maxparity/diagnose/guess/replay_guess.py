"""`maxparity try`: replays a guessed reference against the stored dump. MAX is not imported.

It runs in the reference's interpreter, with `python -m` and a request as JSON.
"""

import sys
from pathlib import Path

from maxparity.errors import MaxparityError
from maxparity.records.guess import GuessRequest
from maxparity.records.probes import Probe
from maxparity.records.results import Local
from maxparity.records.sites import name_sites
from maxparity.reference.replay.guessed import load_guessed
from maxparity.reference.replay.opening import open_evaluations
from maxparity.reference.runner import ReferenceModel
from maxparity.store.layout import LOCAL, PROBES
from maxparity.store.tables import read_records


def try_guess(request: GuessRequest) -> tuple[bool, list[str]]:
    """Say whether the guess removes every fault, and describe what it changes."""
    entries: dict[str, Path] = request.entries
    model = load_guessed(request.reference, request.values, request.patch)
    probes = read_records(entries["check_reference"] / PROBES, Probe)
    guessed = ReferenceModel(request.reference, model)
    evaluations = open_evaluations(guessed, entries, probes, request.arithmetic, request.alignment)
    after = {j.local.tap: j.local for j in evaluations.judge()}

    groups: dict[str, list[tuple[Local, Local]]] = {"explains": [], "still fails": [], "breaks": []}
    for old in read_records(entries["compare"] / LOCAL, Local):
        # A tap that the guess no longer reaches has not been shown to agree.
        new = after.get(old.tap, old.model_copy(update={"state": "fault"}))
        was_bad, is_bad = (row.state in ("fault", "non_finite") for row in (old, new))
        if was_bad or is_bad:
            label = "explains" if not is_bad else "still fails" if was_bad else "breaks"
            groups[label].append((old, new))
    lines = [
        f"{label}: {name_sites(old.site for old, _ in pairs)} (error "
        f"{max(old.error for old, _ in pairs):.1e} -> {max(new.error for _, new in pairs):.1e})"
        for label, pairs in groups.items()
        if pairs
    ]
    reproduces = not groups["still fails"] and not groups["breaks"]
    if not lines:
        return True, ["No site was at fault, and the guess changes none beyond the noise."]
    outcome = "reproduces" if reproduces else "does not reproduce"
    return reproduces, [*lines, f"With this guess the reference {outcome} the candidate."]


def main(text: str) -> int:
    try:
        reproduces, lines = try_guess(GuessRequest.model_validate_json(text))
    except MaxparityError as error:
        print(f"maxparity: {error}", file=sys.stderr)
        return 2
    except Exception as error:  # exit status 1 would say that the guess was tested
        print(f"maxparity: the reference does not run with that guess: {error!r}", file=sys.stderr)
        return 2
    print(*lines, sep="\n")
    return 0 if reproduces else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
