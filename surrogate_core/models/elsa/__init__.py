"""The models of the ELSA paper: flows, their classifier weights, and the ways to sample those."""
