"""Histograms, divergences, transport distances and two-sample tests."""
