"""A sweep passes the gate on a miniature, and then takes one stage of its own."""

from maxparity.pipeline.conditions import is_open
from maxparity.pipeline.protocol import GATE, PORT
from maxparity.pipeline.route import Goal, Stage
from maxparity.sweep import stage
from maxparity.sweep.write import write_sweep

_SWEEP = Stage(
    "config_sweep",
    stage.run,
    when=lambda route: is_open(route) and not route.settled.candidate.unemulated,
    inputs=PORT,
    after=["validate_comparator"],
    key=lambda route: {"alignment": route.submitted.alignment},
    holds="candidate",
    rule="sweep_keys",
)
CONFIG_SWEEP = Goal([*GATE, _SWEEP], lambda route: write_sweep(route)[1])
