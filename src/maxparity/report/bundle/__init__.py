"""The audit bundle: writing, opening and verifying it."""
