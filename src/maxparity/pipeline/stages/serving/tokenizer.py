"""Checks a traced port's tokenizer and chat template, with no server."""

from datetime import date
from typing import TYPE_CHECKING

from maxparity.errors import InputError
from maxparity.pipeline import control
from maxparity.pipeline.job import Job
from maxparity.records.serving import Mismatch, Served
from maxparity.store.checkpoints.models import generation_config

if TYPE_CHECKING:
    from maxparity.candidate.max_pipeline.tokenizer import PortTokenizer


def check_port_tokenizer(job: Job, tokenizer: "PortTokenizer") -> Served:
    from maxparity.candidate.max_pipeline.tokenizer import OfflineClient
    from maxparity.serving.server.server_check import check_tokenizer
    from maxparity.serving.server.settings_kept import check_settings

    # An encoder's is checked with its embeddings.
    if not job.generates or "tokenizer" in job.plan.waived:
        return Served(subchecks=[], mismatches=[], notes=[])
    probes, health = job.server_probes, job.health

    def check(tried: "PortTokenizer") -> Served:
        found = check_tokenizer(OfflineClient(tried, probes), probes, tried.stop_ids(), health)
        stated = generation_config(job.plan.candidate.model)
        return found if found.mismatches else found + check_settings(tried.sampling, stated)

    served = check(tokenizer)
    require_same_day(job, served.mismatches)
    if not served.mismatches:
        return served
    shared = (
        None if control.is_stock(job) else {m.cause for m in check(tokenizer.stock()).mismatches}
    )
    mismatches = [
        found.model_copy(
            update=control.STOCK if shared is None else control.outcome(found.cause in shared)
        )
        for found in served.mismatches
    ]
    return served.model_copy(update={"mismatches": mismatches})


def require_same_day(job: Job, mismatches: list[Mismatch]) -> None:
    """A prompt that was made yesterday is no measure for a template that prints today's date."""
    day = job.plan.reference.model.day
    is_stale = day not in (None, date.today().isoformat())
    if is_stale and any(mismatch.cause == "prompt_tokens" for mismatch in mismatches):
        raise InputError(
            f"The chat template prints the date, and this run's prompts were made on {day}. "
            "Run again."
        )
