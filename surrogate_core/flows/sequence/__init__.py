"""Variable-length lists of particles, generated one step at a time.

A model defines a state, the features that summarise it, and the decisions of one step. `SequenceNetwork` learns each
decision's distribution from the flat table of all steps, and `generate_sequences` runs the steps of many events.
"""
