"""Checks a traced port's tokenizer and chat template, with no server. dump_max has them loaded."""

from typing import TYPE_CHECKING

from maxparity.pipeline import control
from maxparity.pipeline.job import Job
from maxparity.records.evidence.server import Mismatch
from maxparity.records.evidence.serving import Control, ServingResult
from maxparity.store.checkpoints.models import generation_config

if TYPE_CHECKING:
    from maxparity.candidate.max_pipeline.tokenizer import PortTokenizer


def check_port_tokenizer(job: Job, tokenizer: "PortTokenizer") -> ServingResult:
    from maxparity.candidate.max_pipeline.tokenizer import OfflineClient
    from maxparity.serving.server.tokenizer import check_settings, check_tokenizer, require_same_day

    # An encoder's is checked with its embeddings.
    if not job.generates or "tokenizer" in job.plan.waived:
        return ServingResult()
    probes, health = job.server_probes, job.health

    def check(tried: "PortTokenizer") -> ServingResult:
        found = check_tokenizer(OfflineClient(tried, probes), probes, tried.stop_ids(), health)
        stated = generation_config(job.plan.candidate.model)
        return found if found.faults else found + check_settings(tried.sampling, stated)

    result = check(tokenizer)
    require_same_day(result, job.plan.reference.model.day)
    if not result.faults:
        return result
    if control.is_stock(job):
        return result.as_stock()
    shared = {fault.cause for fault in check(tokenizer.stock()).faults}
    return result.amended(Mismatch, lambda own: {"control": Control.outcome(own.cause in shared)})
