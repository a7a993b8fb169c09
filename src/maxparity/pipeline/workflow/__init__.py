"""What the Snakefile calls, and what calls Snakemake."""
