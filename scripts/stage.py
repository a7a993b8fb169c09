"""Adapter of every rule that fills an entry of the store."""

from maxparity.workflow.jobs import run_stage

params = snakemake.params
run_stage(params.out, params.stage, snakemake.output.receipt, snakemake.log[0])
