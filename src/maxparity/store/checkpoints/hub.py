"""Fetches a model's files from the Hub."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from maxparity.errors import InputError

_FAILURES = (
    httpx.HTTPError,
    hub_errors.HFValidationError,
    hub_errors.LocalEntryNotFoundError,
    hub_errors.OfflineModeIsEnabled,
)
_NOT_SERVED = (
    "is neither a local folder nor a model that the Hub serves. "
    "Check the spelling; for a private model, run `hf auth login`"
)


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
    except (httpx.HTTPError, hub_errors.OfflineModeIsEnabled):
        # The library turns to the cache itself while it resolves a branch, but not after that.
        with suppress(hub_errors.LocalEntryNotFoundError):
            return snapshot(True)
        raise


def download(
    key: str, name: str, revision: str, patterns: list[str], ignored: list[str], is_offline: bool
) -> Path | None:
    """Return the folder of the snapshot, or None if it is not cached and `is_offline`."""
    try:
        return Path(_fetch(name, revision, patterns, ignored, is_offline))
    except _FAILURES as error:
        if is_offline and isinstance(error, hub_errors.LocalEntryNotFoundError):
            return None
        raise InputError(f"{key}: '{name}' {_problem(error, name, revision)}.") from None


def _problem(error: BaseException, name: str, revision: str) -> str:
    if isinstance(error, hub_errors.LocalEntryNotFoundError):  # it wraps the Hub's answer
        error = error.__cause__ or error
    if isinstance(error, hub_errors.GatedRepoError):
        return f"is gated. Accept its terms on huggingface.co/{name}, then run `hf auth login`"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"has no revision '{revision}'. Set 'revision' to a branch, tag or commit"
    if isinstance(error, hub_errors.HFValidationError):
        return _NOT_SERVED
    if not isinstance(error, hub_errors.HfHubHTTPError):
        return (
            "is not a local folder, is not cached, and could not be fetched from the Hub. "
            f"Check the spelling and the network, or run `hf download {name}` where there is one"
        )
    status = error.response.status_code
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND):
        return _NOT_SERVED
    said = f', and said "{error.server_message}"' if error.server_message else ""
    answer = f"could not be fetched. The Hub answered {status}{said}"
    if status == HTTPStatus.FORBIDDEN:
        return (
            f"{answer}. Give your token access to it at huggingface.co/settings/tokens, or use "
            "another with `hf auth login`"
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return (
            f"{answer}, which means too many requests. Run again in some minutes. The limit is "
            "higher after `hf auth login`, and what was downloaded is kept"
        )
    return f"{answer}. Run again later. What was downloaded is kept"
