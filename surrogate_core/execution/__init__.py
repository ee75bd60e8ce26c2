"""Processes that carry out runs: the job queue, kernels and clusters."""
