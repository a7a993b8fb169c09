"""Fetches a model's files from the Hub."""

from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from maxparity.errors import InputError


class _Progress(tqdm):
    """Stays out of sight when everything is cached."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"delay": 2})  # type: ignore[no-untyped-call]


def _fetch(
    name: str, revision: str, patterns: list[str], ignored: list[str], is_offline: bool
) -> str:
    def snapshot(is_local: bool) -> str:
        return snapshot_download(
            name,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=ignored,
            tqdm_class=_Progress,
            local_files_only=is_local,
        )

    try:
        return snapshot(is_offline)
    except (httpx.TransportError, hub_errors.OfflineModeIsEnabled):
        return snapshot(True)  # for a branch the library does this itself, but not for a commit


def download(
    key: str, name: str, revision: str, patterns: list[str], ignored: list[str], is_offline: bool
) -> Path | None:
    """Return the folder of the snapshot, or None if it is not cached and `is_offline`."""
    try:
        folder = _fetch(name, revision, patterns, ignored, is_offline)
    except hub_errors.GatedRepoError:
        problem = f"is gated. Accept its terms on huggingface.co/{name}, then run `hf auth login`"
    except hub_errors.RevisionNotFoundError:
        problem = f"has no revision '{revision}'. Set 'revision' to a branch, tag or commit"
    except (hub_errors.HfHubHTTPError, hub_errors.HFValidationError):
        problem = (
            "is neither a local folder nor a model that the Hub serves. "
            "Check the spelling; for a private model, run `hf auth login`"
        )
    except hub_errors.LocalEntryNotFoundError:
        if is_offline:
            return None
        problem = (
            "is not a local folder, is not cached, and could not be fetched from the Hub. "
            f"Check the spelling and the network, or run `hf download {name}` where there is one"
        )
    else:
        return Path(folder)
    raise InputError(f"{key}: '{name}' {problem}.")
