"""Makes the control's own probes from the run's prompts."""

from maxparity.reference.model import load, load_tokenizer, torch_device
from maxparity.reference.probing import optional_probes
from maxparity.stages.job import Job
from maxparity.store.layout import PROBES
from maxparity.store.tables import write_records


def run(job: Job) -> None:
    plan, device = job.plan, torch_device(job.plan.reference.devices)
    control = job.control.model
    model = load(control, plan.reference.attention, "float32").to(device)
    prompts, longest = (
        [probe.prompt for probe in job.server_probes],
        job.control_with_flags.max_length,
    )
    probes = optional_probes(model, load_tokenizer(control), prompts, longest, device)
    write_records(job.scratch / PROBES, probes)
