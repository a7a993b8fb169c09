"""One file a stage: when it runs, what it reads, its key, what it asks for, and its work.

The Snakefile imports these files, so each step imports PyTorch or MAX inside its function.
"""
