"""Adapter of the rules that write a report."""

from maxparity.workflow.jobs import run_report

run_report(snakemake.params.out, snakemake.log[0], snakemake.params.target)
