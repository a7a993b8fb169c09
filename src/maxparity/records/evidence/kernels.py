"""What compiling and running single kernels finds."""

from enum import auto

from maxparity.records.evidence.hypothesis import Claim
from maxparity.records.kernels import CheckedKernel
from maxparity.records.remarks import RemarkKind


class CompileLimit(RemarkKind):
    """The compiler decides whether a kernel exists. One of these only says why it does not."""

    EXPERTS_IN_WARPS = auto()
    EXPERTS_IN_GROUPS = auto()
    LATENT_WIDTH = auto()
    SPARSE_NEEDS_BLACKWELL = auto()
    FLOAT8_CACHE = auto()
    BLOCK_FLOAT8 = auto()
    ROPE_SECTIONS = auto()
    KERNELS_UNIMPORTED = auto()
    GROUPED_ON_HOPPER = auto()
    SCALED_ON_HOPPER = auto()


# These should compile, and do not by a mistake in MAX.
FAULTS_OF_MAX = (
    CompileLimit.KERNELS_UNIMPORTED,
    CompileLimit.GROUPED_ON_HOPPER,
    CompileLimit.SCALED_ON_HOPPER,
)


class RunLimit(RemarkKind):
    """The kernel compiles, and then raises or computes something else."""

    LATENT_HEADS = auto()
    DELTA_HEADS = auto()
    CONVOLUTION_WIDTH = auto()
    STATE_SIZE = auto()
    WHOLE_VECTORS = auto()


class OfKernels(RemarkKind):
    KERNELS_AGREE = auto()
    KERNELS_COMPILE = auto()
    KERNELS_REFUSED = auto()
    KERNELS_DIFFER = auto()
    KERNELS_IN_DOUBT = auto()
    KERNELS_NOT_ALONE = auto()
    KERNELS_CUT_SHORT = auto()
    KERNELS_WITH_NO_CASE = auto()
    KERNELS_UNSIZED = auto()
    KERNELS_UNTRACED = auto()
    WHOLE_MODEL_REFUSED = auto()


class KernelRefused(Claim):
    cause: str = "kernel_limit"
    checked: CheckedKernel
    target: str
    script: str | None  # its folder, from the run's on


class KernelDiffers(Claim):
    cause: str = "kernel_differs"
    checked: CheckedKernel
    target: str
    script: str | None  # its folder, from the run's on
