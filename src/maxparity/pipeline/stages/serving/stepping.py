"""Steps a candidate, and follows its failures up."""

from collections.abc import Callable, Mapping

from maxparity.candidate.interface import Runner
from maxparity.compare.match.sides import Sides
from maxparity.errors import raise_if_out_of_memory
from maxparity.pipeline import control
from maxparity.pipeline.job import Job
from maxparity.pipeline.stages.serving.expected import expected_of
from maxparity.records.base import Arithmetic
from maxparity.records.plan import Candidate
from maxparity.records.serving import Failure, OptionTried, Stepping
from maxparity.serving.decoding.judge import Judge
from maxparity.serving.decoding.locate import Locator
from maxparity.serving.decoding.scenarios import token_ids
from maxparity.serving.decoding.stepper import Share, Stepper, first_miss
from maxparity.store.dumps.slices import write_slices


def step(job: Job, runner: Runner) -> Stepping:
    share = Share(steps=0 if "decoding" in job.inputs else 1)
    stepper = Stepper(runner, job.probes, expected_of(job), job.plan.waived, share)
    stepped = stepper.run()
    write_slices(job.folder, stepper.figures.slices)
    return stepped


def locate(
    job: Job, runner: Runner, stepped: Stepping, arithmetic: Arithmetic | None = None
) -> Stepping:
    expected = expected_of(job, arithmetic)
    if expected.depends_on_path:  # its dump would blame the site at which it differs from itself
        return stepped
    sides = Sides(*job.dumps, arithmetic or job.plan.candidate.arithmetic, job.plan.alignment)
    locator = Locator(runner, token_ids(job.probes, runner.runtime.max_length), sides, expected)

    def find(failure: Failure) -> dict[str, object]:
        if failure.shortest_miss.raised or failure.miss.raised:
            return {}
        try:
            origin = locator(failure.shortest) or locator(failure.scenario)
        except Exception:  # echo changes the pipeline; the failure stands without a site
            raise_if_out_of_memory()
            return {}
        return {"origin": origin, "tapped_agrees": origin is not None if failure.repeats else None}

    return amended(stepped, find)


def try_flag(
    job: Job, runner: Runner, stepped: Stepping, flag: str, arithmetic: Arithmetic | None = None
) -> Stepping:
    """Play each failure on a candidate that was loaded with that flag."""
    judge = Judge(
        runner, token_ids(job.probes, runner.runtime.max_length), expected_of(job, arithmetic)
    )

    def play(failure: Failure) -> dict[str, object]:
        cures = not first_miss(failure.scenario, judge(failure.scenario))
        return {"options": [*failure.options, OptionTried(flag=flag, cures=cures)]}

    return amended(stepped, play)


def try_control(
    job: Job,
    runner: Runner,
    stepped: Stepping,
    stock: Candidate,
    arithmetic: Arithmetic | None = None,
) -> Stepping:
    """Play each failure on the control. With other weights, it is held to its own whole prefill."""
    plan, vocabulary = job.plan, runner.prefill([1]).shape[1]
    ids = token_ids(job.probes, plan.candidate.max_length)
    is_other = stock.model.files != plan.reference.model.files
    folded = {name: [token % vocabulary for token in row] for name, row in ids.items()}
    judge = Judge(runner, folded, expected_of(job, arithmetic), is_control=is_other)

    def play(failure: Failure) -> dict[str, object]:
        scenario = failure.shortest
        is_long = any(r.prompt + r.steps >= runner.runtime.max_length for r in scenario.requests)
        is_long |= (
            scenario.condition == "context_limit"
            and runner.runtime.max_length != plan.candidate.max_length
        )
        if is_long or not failure.repeats or (is_other and scenario.condition == "teacher_forced"):
            return {}
        miss = first_miss(scenario, judge(scenario))
        if miss and miss.raised and not failure.miss.raised:
            return {"control_detail": f"The stock control could not run it: {miss.raised}"}
        return control.outcome(fails=miss is not None)

    return amended(stepped, play)


def amended(stepped: Stepping, changes: Callable[[Failure], Mapping[str, object]]) -> Stepping:
    failures = [failure.model_copy(update=changes(failure)) for failure in stepped.failures]
    return stepped.model_copy(update={"failures": failures})


def is_worth_one_device(stepped: Stepping) -> bool:
    is_cured = all(any(option.cures for option in f.options) for f in stepped.failures)
    return stepped.runtime.devices > 1 and not is_cured
