"""Adapter of every rule that fills an entry of the store."""

from maxparity.workflow.jobs import run_stage

run_stage(snakemake.params.out, snakemake.rule, snakemake.output[0], snakemake.log[0])
