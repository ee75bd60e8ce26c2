"""One file a command, each a thin layer over a Python call. Heavy imports go inside the functions."""
