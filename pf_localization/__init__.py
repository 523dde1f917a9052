"""Particle-filter localization for ROS 2."""
