"""Exact events: a learned proposal, unweighted against the true leading-order integrand."""
