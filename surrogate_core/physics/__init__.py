"""Kinematics, observables and cuts."""
