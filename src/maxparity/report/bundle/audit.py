"""What goes into audit.zip: what a maintainer needs to see how the verdict was reached."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from maxparity.records.plan import Plan
from maxparity.records.probes import Probe
from maxparity.records.verdict import Finding, Source
from maxparity.report.bundle.opened import PROVENANCE
from maxparity.report.privacy import Scrubber, without_environment
from maxparity.report.provenance import provenance_of
from maxparity.store import bundle, layout
from maxparity.store.dumps.slices import read_slices
from maxparity.store.entries import LOG, MANIFEST, Entry
from maxparity.store.tables import RESULT, read_records, read_rows

MOST_BYTES = 23_000_000  # before compression, so it is under GitHub's 25 MB whatever that does
LOG_BYTES = 256 << 10
_AS_JSON = [RESULT, layout.EXCHANGES, layout.TOKENIZER]  # they hold text, which has to be scrubbed
_OF_THE_SCRIPT = ["one_op.py", "op.json"]  # its values.npz has operands, which may be weights
_PRIVATE = ["prompt_ids", "patch", "code"]  # fields of evidence
_METRICS = [
    layout.LOCAL,
    layout.ACCUMULATED,
    layout.MATCHES,
    layout.LOGIT_TOKENS,
    layout.LOCAL_TOKENS,
]


def audit_bundle(
    plan: Plan,
    entries: Mapping[str, Entry],
    reports: Mapping[str, bytes],
    findings: list[Finding],
    scrub: Scrubber,
) -> bytes:
    files: dict[str, bytes] = {}
    omitted: list[str] = []
    for group in _contents(plan, entries, reports, findings, scrub):
        sizes = [
            item.stat().st_size if isinstance(item, Path) else len(item) for item in group.values()
        ]
        if sum(map(len, files.values())) + sum(sizes) + 300 * len(group) > MOST_BYTES:
            omitted += group
        else:
            files |= {k: v.read_bytes() if isinstance(v, Path) else v for k, v in group.items()}
    return bundle.pack(files, omitted)


def prompts_notice(plan: Plan) -> str:
    """Return the terminal's line about them, if there are any."""
    if not plan.config.get("prompts"):
        return ""
    return f"note: {layout.AUDIT} and the reports hold your prompts. Read them before you share.\n"


def read_log(path: Path, plan: Plan) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as log:
        skipped = log.seek(max(path.stat().st_size - LOG_BYTES, 0))
        text = log.read().decode(errors="replace")
    # Half a line could hide a secret's start.
    return without_environment(text.partition("\n")[2] if skipped else text, plan)


def _contents(
    plan: Plan,
    entries: Mapping[str, Entry],
    reports: Mapping[str, bytes],
    findings: list[Finding],
    scrub: Scrubber,
) -> Iterator[Mapping[str, bytes | Path]]:
    """Yield groups of files that go in whole or not at all, the most needed first."""

    def as_json(value: object) -> bytes:
        return json.dumps(value, ensure_ascii=False).encode()

    yield from ({name: data} for name, data in sorted(reports.items(), key=lambda r: len(r[1])))
    yield {"plan.json": as_json(scrub.record(plan).model_dump(mode="json"))}
    yield {PROVENANCE: as_json(scrub.record(provenance_of(plan)).model_dump())}
    for stage, entry in entries.items():
        yield {f"{stage}/{MANIFEST}": as_json(scrub.record(entry.manifest()).model_dump())}
    slices = {name: s for entry in entries.values() for name, s in read_slices(entry.path).items()}
    for name in dict.fromkeys(figure.slice for finding in findings for figure in finding.figures):
        yield {
            f"slices/{name}.f32": slices[name].candidate,
            f"slices/{name}.f64": slices[name].reference,
        }
    for stage, entry in entries.items():
        yield {f"{stage}/{LOG}": scrub(read_log(entry.path / LOG, plan)).encode()}
        for path in (entry.path / name for name in _AS_JSON if (entry.path / name).exists()):
            rows = [_without_private(row) for row in read_rows(path)]
            yield {f"{stage}/{path.stem}.json": as_json(list(map(scrub.shared, rows)))}
    if "check_reference" in entries:
        probes = read_records(entries["check_reference"].path / layout.PROBES, Probe)
        shown = [scrub.shared(p.model_dump(exclude={"prefixes", "choices"})) for p in probes]
        yield {"check_reference/probes.json": as_json(shown)}
    if (port := plan.candidate.port) and plan.config.get("audit_port"):
        home = port.snapshot.parent
        sources = [
            f for f in sorted(home.rglob("*")) if f.is_file() and "__pycache__" not in f.parts
        ]
        yield {f"port/{file.relative_to(home)}": _source(file, scrub) for file in sources}
    if "dump_reference" in entries:
        sample = entries["dump_reference"].path / layout.SAMPLE
        yield {f"{layout.SAMPLE}/{file.name}": file for file in sorted(sample.iterdir())}
    for entry in entries.values():
        script = (f for name in _OF_THE_SCRIPT for f in (entry.path / layout.SCRIPT).rglob(name))
        yield {file.relative_to(entry.path).as_posix(): _source(file, scrub) for file in script}
    for stage in (stage for stage in ("compare", "compare_compiled") if stage in entries):
        metrics = (entries[stage].path / name for name in _METRICS)  # there may be no logits
        yield from ({f"{stage}/{file.name}": file} for file in metrics if file.exists())


def _without_private(value: Any) -> Any:
    """A prompt's ids give away what is scrubbed from its text, and a search quotes many lines."""
    if isinstance(value, dict):
        private = ["text"] if value.keys() >= Source.model_fields.keys() else _PRIVATE
        return {key: _without_private(own) for key, own in value.items() if key not in private}
    return list(map(_without_private, value)) if isinstance(value, list) else value


def _source(file: Path, scrub: Scrubber) -> bytes | Path:
    """Text in any encoding is scrubbed. Other files are left as they are."""
    if file.stat().st_size > MOST_BYTES or b"\0" in (data := file.read_bytes()):
        return file
    return scrub(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
