"""The reference's modules, run on the candidate's values."""
