"""The machine that a run is planned on: its devices, libraries and disk."""
