"""How much work the checks of serving take on. No tolerance is set here."""

from typing import NamedTuple

from maxparity.records.plan import Plan

RETRIES = 3  # in which a wrong answer must come again

# Decoding
LONGEST_FULL = 4096  # the largest max_length that a prompt is made to fill
LONGEST_DECODE = 2000
LAST_ROWS = 8  # of the prompt that fills max_length, whose taps the reference stores
FEW_TOKENS = 17  # up to which every length of a prompt is tried
FIRST_STEPS = 8  # of the long probe from its first token, which are always taken
RAGGED_SIZE = 4  # whole probes in one batch. A larger one takes only the start of each
RECORDED_OPENINGS = 40  # short requests that the reference steps. A larger batch repeats them
INPUT_TRIALS = 16  # plays of a shrunk failure, each with other inputs of the graph put right
# Layers, and parameters in them, that the evaluator has the time to take through every step
TRACED_LAYERS, TRACED_PARAMETERS = 6, 20e6

# Long context
LONGEST_OF_A_PART = 2**20  # a rotary table for more takes far more memory than the part does

# The server
OVERRUN = 4  # tokens that a server which misses a stop token may add
DRAWS = (64, 256)  # after one prompt, and if those do not fit, after another
DRAWS_AT_ONCE = 8
SAMPLED_PROMPT = 4  # tokens


class Share(NamedTuple):
    """How much a run takes of the work that a traced graph and its compiled model both can do."""

    steps: float = 1  # of the long probe's, from its first token. The long decode takes them too
    prefixes: float = 1  # of the probes, whose every prefix is prefilled


EVERYTHING = Share()


def traced_share(plan: Plan) -> Share:
    """The graph takes what its budget allows, if a compiled model follows to take the rest."""
    sizes = plan.candidate.model.sizes
    in_layers = sizes.parameters - sizes.vocabulary * sizes.hidden
    cost = max(1, sizes.layers / TRACED_LAYERS, in_layers / TRACED_PARAMETERS)
    return Share(1 / cost, 1 / cost) if plan.can_compile else EVERYTHING
