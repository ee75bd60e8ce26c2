"""The study `exact`: events that are unweighted against the true matrix element."""
