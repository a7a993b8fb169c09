"""Asks for repairs where a finding's line is in doubt, and tells what they show."""
