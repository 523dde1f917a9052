"""The beacon range model: likelihood, calibration, fault isolation and multilateration."""
