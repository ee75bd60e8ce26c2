"""ELSA §4.2: W + 2 jets and W + 3 jets."""
