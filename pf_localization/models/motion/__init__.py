"""Motion models: odometry noise, its online calibration, and wheel slip."""
