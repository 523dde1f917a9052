"""The IMU: its vertical, its yaw rate, and their calibration."""
