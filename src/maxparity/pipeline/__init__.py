"""The stages, the workers that do their work, and what Snakemake sees of both."""
