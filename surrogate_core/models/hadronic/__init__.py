"""Generators of whole fixed-target collisions: how many particles, of which kinds, and all their momenta."""
