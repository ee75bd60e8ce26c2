"""Collisions of a hadron with a nucleus, generated one emitted particle at a time. docs/nuclei.md has the method."""
