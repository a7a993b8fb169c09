"""Words for the limits of MAX's kernels, and for what compiling and running them finds."""

from maxparity.diagnose.rank import Conclusion
from maxparity.records.evidence.kernels import (
    FAULTS_OF_MAX,
    CompileLimit,
    KernelDiffers,
    KernelRefused,
    OfKernels,
    RunLimit,
)
from maxparity.records.kernels import Batch, CheckedKernel, Failure, Way
from maxparity.report.words.registry import Words, counted, describe
from maxparity.report.words.remarks import FIXES, add_faults, add_sentences, sentence

_PLAIN_ROUTER = "Choose the experts with ops.top_k and other plain ops, which have no such limit."
_PLAIN_OPS = "Compute this step with plain ops, or with a kernel of your own."
_OTHER_GPU = "Set gpu_type to a GPU that has the kernel, and serve the model there."
_WAYS: dict[Way, str] = {
    "plain": "",
    "again": ", when it gets the same input a second time",
    "outliers": ", with outliers in its input",
    "poisoned": ", with stale values in the memory that it should not use",
}


def _compile(count: int, target: str, whole: bool) -> str:
    if not count and not whole:
        return "The graph has only ops that are known to compile. None ran alone."
    also = ", and so does the whole model" if whole else ""
    return (
        f"Each of {counted(count, 'special op')} compiles alone for the {target}{also}. None ran."
    )


def _agree(count: int, cases: int, others: list[str], target: str) -> str:
    rest = f" These only compile alone: {', '.join(others)}." if others else ""
    return (
        f"On the {target}, {counted(count, 'op')} agree with the evaluator in {cases} cases.{rest}"
    )


add_sentences(
    {
        OfKernels.KERNELS_COMPILE: _compile,
        OfKernels.KERNELS_AGREE: _agree,
        OfKernels.KERNELS_REFUSED: "MAX has no kernel for {ops} as the port uses it on the "
        "{target}, so the model cannot run there.",
        OfKernels.KERNELS_DIFFER: "MAX's kernel for {ops} gives wrong values on the {target}; "
        "the fault is MAX's.",
        OfKernels.KERNELS_IN_DOUBT: "MAX's kernel for {ops} differs from the evaluator, and either "
        "may be wrong. If the compiled model passes, set waive=kernels to accept that.",
        OfKernels.KERNELS_NOT_ALONE: "{ops} could not be tried alone: {text}. To accept that, "
        "set waive=kernels.",
        OfKernels.KERNELS_CUT_SHORT: "The time ran out before {ops:some} had met every case. Raise "
        "kernel_seconds.",
        OfKernels.KERNELS_WITH_NO_CASE: "The model took none of the batches, so no kernel ran. "
        "The stage's log says why.",
        OfKernels.KERNELS_UNSIZED: "The port could not be traced at the real config's sizes, at "
        "which its kernels' limits are judged. {text} With layers=N, the sizes are the real ones.",
        OfKernels.KERNELS_UNTRACED: "With no traced graph, no op can be compiled alone. To accept "
        "that, set waive=kernels.",
    }
)
add_faults(
    {
        OfKernels.WHOLE_MODEL_REFUSED: (
            "The whole model does not compile for the {target}, though each special op does alone. "
            "The compiler says: {text}",
            "Look for the op that the compiler names. The log of the stage kernels has its output.",
        ),
    }
)
add_faults(
    {
        CompileLimit.EXPERTS_IN_WARPS: (
            "Its experts must be a multiple of {warp}, and the best of all warps must fit in one. "
            "Here it chooses {chosen} of {experts}.",
            _PLAIN_ROUTER,
        ),
        CompileLimit.EXPERTS_IN_GROUPS: (
            "A group's size must divide {warp}. The number of groups must be a power of two, and "
            "so must the groups kept times the experts chosen, which is at most {warp}. Here it "
            "chooses {chosen} of {experts} experts, from {kept} of {groups} groups.",
            _PLAIN_ROUTER,
        ),
        CompileLimit.LATENT_WIDTH: (
            "The latent and the rotary key must be 576 or 512 wide together, and here are {width}.",
            "Expand the latents to keys and values, and use ordinary paged attention.",
        ),
        CompileLimit.SPARSE_NEEDS_BLACKWELL: (
            "Of NVIDIA's GPUs, only the B200 and its kin have sparse latent attention.",
            _OTHER_GPU,
        ),
        CompileLimit.FLOAT8_CACHE: (
            "A KV cache in fp8 needs a B200 or its kin, or one of AMD's GPUs.",
            "Keep the cache in bfloat16, or set gpu_type to such a GPU.",
        ),
        CompileLimit.BLOCK_FLOAT8: ("Its matmuls in block fp8 need an H100 or later.", _OTHER_GPU),
        CompileLimit.ROPE_SECTIONS: (
            "Each section of a head must end at a multiple of {vector} columns. Here they end at "
            "{ends}.",
            "Build the rows of the rotary table with plain ops, and pass no sections.",
        ),
        CompileLimit.GROUPED_ON_HOPPER: (
            "In MAX 26.7, its bfloat16 kernel for that GPU is broken at every size that was tried.",
            "Leave the port alone. Use a checkpoint in block fp8, or another GPU, as with "
            "gpu_type=a100 or gpu_type=b200. To pass the graph anyway, set waive=kernels.",
        ),
        CompileLimit.SCALED_ON_HOPPER: (
            "In MAX 26.7, its own kernel for that GPU is broken at every size that was tried.",
            "Leave the port alone, and have MAX use cuBLAS: export MAX_SERVE_USE_VENDOR_BLAS=true, "
            "here and where you serve the model.",
        ),
        CompileLimit.KERNELS_UNIMPORTED: (
            "MAX cannot import the package that holds it.",
            _PLAIN_OPS,
        ),
    }
)
add_faults(
    {
        RunLimit.LATENT_HEADS: (
            "Before the B200, a GPU must have 16 heads, or at least 32. Here it has {heads}.",
            "Share the heads among fewer GPUs, as data parallelism does, or set gpu_type=b200.",
        ),
        RunLimit.DELTA_HEADS: (
            "Its heads must be 128 by 128, and here are {widths: by }.",
            _PLAIN_OPS,
        ),
        RunLimit.CONVOLUTION_WIDTH: (
            "Its filter must be {widths: or } wide, and here is {width}.",
            _PLAIN_OPS,
        ),
        RunLimit.STATE_SIZE: (
            "Its state size must be {sizes: or }, and here is {size}.",
            _PLAIN_OPS,
        ),
        RunLimit.WHOLE_VECTORS: (
            "A row must be a multiple of {vector} values wide, and here is {width}.",
            "Pad the rows, or use an allreduce and slice its result.",
        ),
    }
)


def fault_of(checked: CheckedKernel, target: str) -> str:
    """Say in a sentence or two why an op is refused, or how it differs."""
    kernel = checked.kernel
    named = f"{kernel.op} of {kernel.signature}" if kernel.signature else kernel.op
    if checked.result == "differs" and checked.failure:
        return f"Alone on the {target}, {named} {_failure(checked.failure)}"
    limit = f" {sentence(kernel.limit)}" if kernel.limit else ""
    if kernel.fails_to_run:
        return f"{named} passes a limit that shows only as its kernel runs on the {target}.{limit}"
    return f"MAX cannot compile {named} for the {target}.{limit}"


def _failure(failure: Failure) -> str:
    case = f"on {_batch(failure.batch)}{_WAYS[failure.way]}"
    if failure.crash:
        return f"fails {case}. {failure.crash.rstrip('.')}."
    if failure.error == float("inf"):
        return f"leaves values unwritten or not finite {case}."
    return f"is off by {failure.error:.2g} {case}. Its types allow {failure.limit:.0e}."


def _batch(batch: Batch) -> str:
    def request(cached: int, tokens: int) -> str:
        new = counted(tokens, "token")
        return f"{new} after {cached} in the cache" if cached else f"a prompt of {new}"

    if len(batch) > 4:
        return f"a batch of {len(batch)} requests"
    return " beside ".join(request(*pair) for pair in batch)


def _shown_by(script: str | None) -> list[str]:
    return [f"{script}/one_op.py shows that with no model and no port."] if script else []


@describe.register
def _refused(claim: KernelRefused, conclusion: Conclusion, subject: str) -> Words:
    checked, limit = claim.checked, claim.checked.kernel.limit
    evidence = [f"The compiler says: {checked.message}"] if checked.message else []
    if checked.failure:
        evidence.append(f"It {_failure(checked.failure)}")
    fix = (
        f"{_PLAIN_OPS} Or try another gpu_type. If the kernel should take these operands, send "
        f"Modular the folder {claim.script}/."
    )
    if checked.kernel.is_own:
        fix = (
            "Correct the port's kernel for those types and that GPU. The script prints every error."
        )
    return Words(
        detail=fault_of(checked, claim.target),
        fix=FIXES[limit.kind] if limit else fix,
        evidence=evidence + _shown_by(claim.script),
        fields={"owner": "max"} if limit and limit.kind in FAULTS_OF_MAX else {},
    )


@describe.register
def _differs(claim: KernelDiffers, conclusion: Conclusion, subject: str) -> Words:
    is_sure = claim.checked.is_surely_wrong
    fix = f"Send Modular the folder {claim.script}/. Until that is mended, avoid the op."
    return Words(
        detail=fault_of(claim.checked, claim.target),
        fix=fix if is_sure else "See whether the compiled model passes, which settles it.",
        evidence=_shown_by(claim.script),
        fields={"owner": "max"} if is_sure else {},
    )
