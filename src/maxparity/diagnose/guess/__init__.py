"""Replays that the user asks for."""
