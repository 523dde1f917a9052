"""Position fixes and GNSS."""
