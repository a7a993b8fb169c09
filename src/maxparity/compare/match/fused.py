"""Projections that MAX fuses."""

# A fused projection -> the reference's projections, in the order of its columns.
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
