"""Experiments: the paper's protocol and scaling sweeps, as cells that are stored one by one."""
