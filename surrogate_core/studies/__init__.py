"""Validated settings, presets and the stages that notebooks call."""
