"""Sharing batches of events among the cores."""
