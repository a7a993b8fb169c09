"""The target `config_sweep`: does the candidate follow each key of its config?"""
