"""Splines, couplings, autoregressive and augmented flows, and the one training loop."""
