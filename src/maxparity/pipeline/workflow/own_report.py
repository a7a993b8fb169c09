"""What `snakemake --report` shows."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord

from maxparity.pipeline.protocol import STAGES
from maxparity.pipeline.workflow.case import Case
from maxparity.store.entries import MANIFEST

CAPTIONS = Path(__file__).with_name("captions")


def marked(path: Path, mark: Callable[..., Any]) -> Any:
    caption = CAPTIONS / f"{path.name}.rst"
    return mark(str(path), caption=str(caption), category="maxparity", labels={"File": path.name})


def time_from_store(workflow: Any, cases: Iterable[Case]) -> None:
    """Snakemake's own records end with a run's receipts, so its charts read the manifests."""

    def metadata(output: Any) -> MetadataRecord:
        stage, _, key = Path(output).name.partition("-")
        ended, seconds = Path(output).stat().st_mtime if Path(output).exists() else 0.0, 0.0
        for case in cases if stage in STAGES else ():
            entry = case.route.entry(stage) if case.has_key(stage, key) else None
            if entry and entry.path.exists():
                ended, seconds = (entry.path / MANIFEST).stat().st_mtime, entry.manifest().seconds
        return MetadataRecord(
            job_hash=hash(key or output.rule.name),
            rule=output.rule.name,
            starttime=ended - seconds,
            endtime=ended,
            record_format_version=RECORD_FORMAT_VERSION,
        )

    workflow.persistence.metadata = metadata
