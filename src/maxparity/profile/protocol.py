"""The stages that a profile adds to a whole run."""

from typing import Any

from maxparity.pipeline.protocol import DUMPS, STAGES
from maxparity.pipeline.route import Goal, Route, Stage
from maxparity.profile import count_costs, time_ops, time_server
from maxparity.profile.write import write_profile
from maxparity.records.evidence.decoding import DecodingFailure
from maxparity.records.evidence.serving import ServingResult


def _times_ops(route: Route) -> bool:
    """It comes last, so that it has the machine to itself, and no wrong port is compiled for it."""
    if not route.runs("profile") or route.settled.candidate.devices != "cpu":
        return False
    return route.runs("serve_check") and bool(route.result("serve_check", ServingResult))


def _times_server(route: Route) -> bool:
    if not (route.runs("profile") and route.settled.can_compile and route.runs("serve_check")):
        return False
    return not route.result("serve_check", ServingResult).faults_of(DecodingFailure)


def _threads(route: Route) -> dict[str, Any]:
    return {"threads": route.submitted.threads}


_OWN = [
    Stage(
        "profile",
        count_costs.run,
        when=lambda route: route.runs("compare") and route.settled.traces,
        inputs=DUMPS,
        key=count_costs.key,
        holds="candidate",
        rule="count_costs",
    ),
    Stage(
        "time_ops",
        time_ops.run,
        when=_times_ops,
        inputs={"probes": "check_reference", "costs": "profile"},
        after=["serve_check"],
        key=_threads,
        runner="compiled",
        holds="candidate",
    ),
    Stage(
        "time_server",
        time_server.run,
        when=_times_server,
        inputs={"costs": "profile"},
        after=lambda route: ["time_ops" if route.runs("time_ops") else "serve_check"],
        key=_threads,
        runner="compiled",
        holds="candidate",
        compiles=2,
    ),
]
PROFILE = Goal([*STAGES, *_OWN], lambda route: write_profile(route)[1])
