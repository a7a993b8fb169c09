"""audit.zip: what a maintainer needs to see how the verdict was reached."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping

from maxparity.report.evidence import Evidence
from maxparity.report.privacy import Scrubber
from maxparity.store import layout
from maxparity.store.entries import LOG, MANIFEST
from maxparity.store.tables import RESULT

FORMAT = 1
INDEX = "audit.json"
LOG_BYTES = 1 << 20
TABLE_BYTES = 8 << 20  # with these two limits, the bundle stays small enough to attach
_TABLES = [
    layout.PROBES,
    layout.LOCAL,
    layout.ACCUMULATED,
    layout.EXCHANGES,
    RESULT,
]
_COMPARE_TABLES = [layout.LOCAL_TOKENS, layout.LOGIT_TOKENS]


def audit_bundle(evidence: Evidence, reports: Mapping[str, bytes], scrub: Scrubber) -> bytes:
    plan = evidence.plan.model_dump(mode="json")
    files = {**reports, "plan.json": scrub(json.dumps(plan, indent=1, ensure_ascii=False)).encode()}
    omitted = []
    for stage, entry in evidence.entries.items():
        for name in (MANIFEST, LOG):
            text = (entry.path / name).read_bytes()[-LOG_BYTES:].decode(errors="replace")
            files[f"{stage}/{name}"] = scrub(text).encode()
        if stage == "preflight":
            continue  # its result lists paths on this machine
        for name in _TABLES + (_COMPARE_TABLES if stage == "compare" else []):
            if not (entry.path / name).exists():
                continue
            if (entry.path / name).stat().st_size > TABLE_BYTES:
                omitted.append(f"{stage}/{name}")
            else:
                files[f"{stage}/{name}"] = (entry.path / name).read_bytes()
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    index = {"format": FORMAT, "files": digests, "omitted": omitted}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INDEX, json.dumps(index, indent=1))
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
