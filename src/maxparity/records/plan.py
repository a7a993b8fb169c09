"""The plan: everything about a run that is resolved before any stage starts."""

from pathlib import Path
from typing import Any

from maxparity.records.base import Arithmetic, Backend, Record
from maxparity.records.probes import Prompt


class ModelFiles(Record):
    """A checkpoint on disk, with its config and tokenizer."""

    name: str
    commit: str | None
    path: Path
    files: dict[str, str]  # name -> SHA-256
    stored_dtype: str
    own_dtype: str  # what its config asks for
    max_positions: int | None
    sliding_window: int | None


class Environment(Record):
    """The interpreter that runs one side."""

    python: Path
    versions: dict[str, str]
    sources: dict[str, str]  # package -> digest of its Python files, which people patch in place


class Port(Record):
    """A snapshot of the user's code, and the environment variables that it reads."""

    source: Path
    snapshot: Path
    digest: str
    variables: dict[str, str]  # name -> digest of the value


class Reference(Record):
    model: ModelFiles
    environment: Environment
    attention: str
    devices: str


class Candidate(Record):
    backend: Backend
    model: ModelFiles
    environment: Environment
    devices: str
    encoding: str
    arithmetic: Arithmetic
    max_length: int
    port: Port | None = None
    max_args: dict[str, Any] = {}
    max_arg_files: dict[str, str] = {}  # option -> digest of the file that it names
    attention: str | None = None


class Plan(Record):
    config: dict[str, Any]
    reference: Reference
    candidate: Candidate
    control: ModelFiles
    control_max_length: int
    prompts: list[Prompt]
    filler_probes: dict[str, int]  # name -> tokens of generated prompt
    check_text: bool
    hardware: dict[str, str]
    settings: dict[str, str]  # environment variables that change MAX's results
    threads: dict[str, str]  # the user's own *_NUM_THREADS
    code: dict[str, str]  # stage -> digest of the source that it runs
    out: Path
    store: Path
    fresh: bool
    run_id: str


class Finished(Record):
    """What a verdict was reached from."""

    plan: Plan
    keys: dict[str, str]  # stage -> key
