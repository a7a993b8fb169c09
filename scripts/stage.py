"""Adapter of every rule that fills an entry of the store."""

from maxparity.pipeline.workers.relay import run_job

params = snakemake.params
run_job("stage", params.out, params.stage, snakemake.output.receipt, snakemake.log[0])
