"""Visualization of a replay: report.html and the particle animation."""
