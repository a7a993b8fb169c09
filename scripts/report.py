"""Adapter of the rules that write a report."""

from maxparity.pipeline.workers.relay import run_job

run_job("report", snakemake.params.out, snakemake.log[0], snakemake.params.target)
