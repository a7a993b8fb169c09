"""Names a port's own kernel in the findings at the sites that run it."""

from collections.abc import Sequence
from pathlib import Path

from maxparity.compare.match.cones import Cones
from maxparity.records.graph import OwnKernel
from maxparity.records.results import Local
from maxparity.records.sites import overlap
from maxparity.records.verdict import Finding, Source


def with_kernels(
    finding: Finding,
    kernels: Sequence[OwnKernel],
    faults: Sequence[Local],
    cones: Cones,
    sources: Sequence[Source],
    dump: Path,
) -> Finding:
    """A kernel that is seen to be wrong is the cause, unless another one is proved."""
    own = [fault for fault in faults if any(overlap(site, fault.site) for site in finding.sites)]
    lines = {op.kind: op.source for fault in own for op in cones[fault.tap]}
    for kernel in (kernel for kernel in kernels if kernel.op in lines):
        named = f"the port's kernel {kernel.op} ({kernel.place.file}, line {kernel.place.line})"
        if kernel.fault and (finding.status != "confirmed" or finding.cause == "operation"):
            call = sources[lines[kernel.op]]
            inputs = Path("<store>", *dump.parts[-2:], kernel.inputs_file)
            return Finding(
                sites=finding.sites,
                cause="kernel",
                status="confirmed" if all(f.state == "non_finite" for f in own) else "suspected",
                detail=f"The site runs {named}. {kernel.fault} Those inputs are in {inputs}.",
                fix="Correct the kernel, and mind what is left after its last whole block.",
                source=call.model_copy(update={"stack": [kernel.place, *call.stack]}),
                reference_source=finding.reference_source,
            )
        how = "" if kernel.has_run else ", for which the port's own PyTorch stood in"
        finding = finding.model_copy(
            update={"detail": f"{finding.detail} The site runs {named}{how}."}
        )
    return finding
