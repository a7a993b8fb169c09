"""Recomputes the figures of a bundle's findings from its slices."""

import math
from collections.abc import Mapping

from pydantic import ValidationError

from maxparity.compare.figures import error_of
from maxparity.records.verdict import Verdict
from maxparity.store.bundle import BundleError
from maxparity.store.layout import VERDICT
from maxparity.store.slices import Slice


def bundled_verdict(files: Mapping[str, bytes]) -> Verdict | None:
    """Return None for the bundle of a crash."""
    try:
        return Verdict.model_validate_json(files[VERDICT]) if VERDICT in files else None
    except ValidationError:
        raise BundleError(f"{VERDICT} is not a verdict.") from None


def recompute(files: Mapping[str, bytes], omitted: list[str]) -> list[str]:
    """Return a line for each figure. Raise if one does not follow from its slice."""
    verdict, lines = bundled_verdict(files), []
    for finding in verdict.findings if verdict else []:
        if not finding.figures:
            lines.append(f"{finding.cause}: it rests on no tensor slice")
        for figure in finding.figures:
            names = [f"slices/{figure.slice}.{suffix}" for suffix in ("f32", "f64")]
            if names[0] in omitted:
                lines.append(
                    f"{finding.cause}: {figure.name} NOT recomputed: its slice was too large"
                )
                continue
            piece = Slice(candidate=files.get(names[0], b""), reference=files.get(names[1], b""))
            is_whole = piece.name == figure.slice and 0 < 2 * len(piece.candidate) == len(
                piece.reference
            )
            if not is_whole or len(piece.candidate) % 4:
                raise BundleError(f"The slice of '{figure.name}' is missing or altered.")
            if not math.isclose(value := error_of(piece), figure.value, rel_tol=1e-9):
                raise BundleError(
                    f"'{figure.name}' is stated as {figure.value:g}, and is {value:g}."
                )
            lines.append(f"{finding.cause}: {figure.name} is {value:.2g}, as stated")
    return lines
