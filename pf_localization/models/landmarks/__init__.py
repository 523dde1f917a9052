"""Tags, reflectors and poles at known positions."""
