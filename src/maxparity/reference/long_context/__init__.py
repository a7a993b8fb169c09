"""The reference at far positions, with most of those before them skipped."""
