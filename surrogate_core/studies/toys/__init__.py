"""ELSA §4.1: circles and Gaussians."""
