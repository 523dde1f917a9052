"""Absolute headings, from a dual GNSS antenna or a compass."""
