"""Seeded simulation with ground truth, independent of the filter's motion and sensor models."""
