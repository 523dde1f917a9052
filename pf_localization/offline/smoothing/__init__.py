"""Smoothing: the trajectory that is most probable given the whole bag."""
