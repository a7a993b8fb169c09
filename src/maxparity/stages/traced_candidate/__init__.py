"""The steps that evaluate a MAX candidate's traced graph."""
