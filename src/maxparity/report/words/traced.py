"""The words for what a traced graph shows of its devices, its kernels and its types."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.operations import (
    DevicesDiffer,
    KernelFails,
    OfOps,
    OnOneDevice,
    OutsideThePort,
    RunsKernel,
)
from maxparity.records.sites import name_sites
from maxparity.report.words.operations import named
from maxparity.report.words.registry import Words, describe
from maxparity.report.words.remarks import add_sentences

add_sentences(
    {
        OfOps.READS_A_BUFFER: "The op at {file}, line {line}, gets finite values and reads a "
        "buffer, such as the KV cache. It may read a part that nothing has written.",
        OfOps.ADAPTER_LINE: "The adapter is at {file}, line {line}: {text}",
        OfOps.JUDGED_AS_DECLARED: "The site holds {rounding: and }, so it was judged in its "
        "declared types.",
        OfOps.ONLY_AS_DECLARED: "It shows only in the declared types: with every 16-bit value "
        "widened to float32, the site agrees. Look for a value that needs float32, such as a "
        "position, a long sum or one that can overflow.",
    }
)


@describe.register
def _devices(claim: DevicesDiffer, conclusion: Conclusion, subject: str) -> Words:
    detail = (
        f"The {claim.devices} devices give {claim.module} different inputs, where each should give "
        "it the same."
    )
    fix = (
        f"Find where the devices' values first differ before {claim.module}: a missing sum, a "
        "wrong split or a gather."
    )
    if claim.unsummed:
        fix = "Add the devices' parts with an allreduce before that value is used."
        detail += (
            f" Each goes on with only its own part of the output of {claim.unsummed}: on every "
            "probe their parts add up to that output. The reference has the whole sum there."
        )
    return Words(
        detail=f"{detail} No later site is judged until they agree.",
        fix=fix,
    )


@describe.register
def _one_device(seen: OnOneDevice, conclusion: Conclusion, subject: str) -> Words:
    """It speaks for all the finding's taps, so each of them gives the same sentence."""
    if seen.refusal:
        return Words(detail=f"It could not be tried on one device. {seen.refusal}")
    every = [other for other in conclusion.observations if isinstance(other, OnOneDevice)]
    if faults := [other.site for other in every if other.differs]:
        where = " at some of those taps" if len(faults) < len(every) else ""
        return Words(detail=f"Traced for one device, {name_sites(faults)} still differs{where}.")
    if any(other.differs is None for other in every):
        return Words(detail="Traced for one device, it could not be judged.")
    return Words(
        detail="Traced for one device it is gone, so it comes from how the model is split.",
        fields={"option": f"--devices=gpu:{seen.gpu}"},
    )


@describe.register
def _outside_the_port(seen: OutsideThePort, conclusion: Conclusion, subject: str) -> Words:
    """It is only background where the line to edit is the port's after all, as in its config."""
    text = f"MAX's own {seen.module_class} computes this, with no op from a line of the port."
    if seen.unbuilt:
        classes = " and ".join(f"{own.name} ({named(own)})" for own in seen.unbuilt)
        text += (
            f" The port's own {classes} {'are' if seen.unbuilt[1:] else 'is'} never used: edits "
            "there change nothing until the pipeline model builds the graph with that code."
        )
    is_maxs = all(line.source.file.startswith("max/") for line in conclusion.lines[:1])
    return Words(detail=text) if is_maxs else Words(evidence=[text])


@describe.register
def _kernel_fails(claim: KernelFails, conclusion: Conclusion, subject: str) -> Words:
    return Words(
        detail=f"The site runs the port's kernel {claim.op} ({named(claim.place)}). {claim.fault} "
        f"Those inputs are in <store>/{claim.inputs}.",
        fix="Correct the kernel, and mind what is left after its last whole block.",
    )


@describe.register
def _runs_kernel(seen: RunsKernel, conclusion: Conclusion, subject: str) -> Words:
    how = "" if seen.has_run else ", for which the port's own PyTorch stood in"
    return Words(detail=f"The site runs the port's kernel {seen.op} ({named(seen.place)}){how}.")
