"""serve_check's result."""

from maxparity.diagnose.serving.conclusions import serving_result
from maxparity.records.serving import Served, Subcheck
from maxparity.stages.job import Job
from maxparity.stages.serve_check import state
from maxparity.store.tables import write_result

WIDENED = (
    "MAX's ModuleV3 loader does not cast 16-bit weights to float32, so MAX ran an exact float32 "
    "copy of the checkpoint. To serve the original at float32, cast in the weight adapter."
)
YOUR_SERVER = (
    "The server at serve_url was judged by its answers alone. The layers and the decode state "
    "were checked on this run's own copy of the port."
)


def run(job: Job) -> None:
    stepping, served = state.load_stepping(job), state.load_served(job)
    if served is None:
        reason = "It is checked once the model decodes rightly."
        if job.plan.candidate.backend == "torch":
            reason = "A torch candidate has no server: its tokenizer and template go unchecked."
        subcheck = Subcheck(name="max serve", state="not run", detail=reason)
        served = Served(subchecks=[subcheck], mismatches=[], notes=[])
    notes = {WIDENED: job.widened.exists(), YOUR_SERVER: bool(job.plan.serve_url)}
    serving = serving_result(stepping.subchecks, stepping.failures, served)
    more = [note for note, applies in notes.items() if applies]
    write_result(job.folder, serving.model_copy(update={"notes": serving.notes + more}))
