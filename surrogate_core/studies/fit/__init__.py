"""The study `fit`: the most precise generator that we know how to make of any collider events."""
