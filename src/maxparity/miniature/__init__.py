"""Small checkpoints that stand for a large one: its first layers, or a seeded miniature."""
