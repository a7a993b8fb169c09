"""The steps that run a MAX candidate."""
