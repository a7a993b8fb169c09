"""Adapter of the rules report and check."""

from maxparity.workflow.jobs import run_report

run_report(snakemake.params.out, require_parity=snakemake.rule == "check")
