"""Trained generators, and the stages that train them. Nothing here knows of run directories."""
