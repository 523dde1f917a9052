"""Bag processing and the command-line interface. This package does not depend on ROS."""
