"""The target `profile`: what a right port costs, and what of that is needless."""
