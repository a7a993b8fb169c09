"""step_reference: the reference at the end of max_length, and through its own cache."""

from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step
from maxparity.pipeline.steps import state
from maxparity.records.probes import Probe, Prompt
from maxparity.records.serving import OwnDecoding
from maxparity.serving.decoding.scenarios import FULL, LONGEST_DECODE, LONGEST_FULL, token_ids
from maxparity.store.tables import write_result

LAST_ROWS = 8


def run(job: Job) -> None:
    from maxparity.candidate.pytorch.runner import TorchModel
    from maxparity.reference.dumping import dump_taps
    from maxparity.reference.runner import open_reference
    from maxparity.serving.decoding.own_decoding import step_reference

    if not state.generates(job):
        write_result(job.folder, OwnDecoding())
        return
    candidate, model = job.plan.candidate, open_reference(job.plan.reference)
    length = candidate.max_length if candidate.max_length <= LONGEST_FULL else LONGEST_DECODE + 1
    *ids, last, _ = token_ids(job.probes, length)[FULL]
    full = Probe(
        prompt=Prompt(name=FULL),
        prompt_ids=ids,
        continuation=[last],
        stopped=False,
        reply="",
        pieces=[],
    )
    dump_taps(model, [full], candidate.arithmetic, job.folder, candidate.needs_exact, LAST_ROWS)
    expected = job.expected(
        "float32" if candidate.needs_exact else candidate.arithmetic, job.folder
    )
    runner = TorchModel(model.model, model.device, candidate.max_length, model.task)
    runner.runtime = runner.runtime.model_copy(update={"page_size": job.plan.page_size})
    with model.decoding():
        write_result(job.folder, step_reference(runner, job.probes, expected, job.folder))


STAGE = Stage(
    name="step_reference",
    module=__name__,
    steps=[Step("reference", run)],
    when=lambda route: route.runs("check_decoding") or route.runs("serve_check"),
    reads=lambda _: ["dump_reference"],
    key=lambda route: {"page_size": route.plan.page_size},
    warms=["candidate"],
    ends_built=True,
)
