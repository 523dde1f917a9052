"""Conversion between ROS messages and records; map, beacon, parameter and trajectory files."""
