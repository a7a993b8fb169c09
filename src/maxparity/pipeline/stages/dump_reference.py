"""dump_reference: the reference's taps, and their accumulated noise."""

from typing import TYPE_CHECKING, Any

from maxparity.pipeline import conditions
from maxparity.pipeline.job import Job
from maxparity.pipeline.stage import Stage, Step

if TYPE_CHECKING:
    from maxparity.pipeline.route import Route


def run(job: Job) -> None:
    from maxparity.reference.dumping import dump_reference
    from maxparity.reference.runner import open_reference

    model, candidate = open_reference(job.plan.reference), job.plan.candidate
    dump_reference(model, job.probes, candidate.arithmetic, job.folder, candidate.needs_exact)


def _key(route: "Route") -> dict[str, Any]:
    """With one choice of encoding, the key is known before preflight has run."""
    candidate = (route.settled if route.submitted.choices[1:] else route.submitted).candidate
    precision = candidate.model_dump(include={"arithmetic", "quantisation"})
    return precision | {"exact": candidate.needs_exact}


STAGE = Stage(
    name="dump_reference",
    module=__name__,
    steps=[Step("reference", run)],
    when=lambda route: conditions.is_open(route) and conditions.loads(route),
    reads=lambda _: ["check_reference"],
    # On a cluster it runs beside MAX's stages.
    after=lambda route: [] if route.submitted.on_cluster else ["gate"],
    key=_key,
)
