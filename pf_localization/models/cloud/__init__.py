"""Point clouds from 3D lidars and depth cameras."""
