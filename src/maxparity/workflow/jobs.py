"""The bodies of Snakemake's jobs. A failure that we can explain ends without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from maxparity.errors import MaxparityError
from maxparity.workflow.build import build
from maxparity.workflow.folder import RunFolder


@contextmanager
def _explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (MaxparityError, OSError) as error:
        folder.last_words.write_text(f"maxparity: {error}", encoding="utf-8")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def run_stage(out: str, stage: str, receipt: str, log: str) -> None:
    folder = RunFolder(Path(out))
    with _explained(folder):
        build(folder.read_plan(), stage, Path(log))
        Path(receipt).touch()


def run_report(out: str, require_parity: bool) -> None:
    from maxparity.report.write import write_reports  # noqa: PLC0415  # stages start without it

    folder = RunFolder(Path(out))
    with _explained(folder):
        verdict, terminal = write_reports(folder.read_plan())
        folder.last_words.write_text(terminal, encoding="utf-8")
    if require_parity and verdict.verdict != "parity":
        raise SystemExit(1)
