"""Adapter of every rule that fills an entry of the store."""

from maxparity.workflow.jobs import run_stage

stage = snakemake.wildcards.get("check") or snakemake.rule
run_stage(snakemake.params.out, stage, snakemake.output[0], snakemake.log[0])
