"""Reference Kalman and histogram filters that take the same models as the particle filter."""

from pf_localization.baselines.histogram import HistogramFilter
from pf_localization.baselines.kalman import (
    ExtendedKalmanFilter,
    KalmanFilter,
    UnscentedKalmanFilter,
)

__all__ = ["ExtendedKalmanFilter", "HistogramFilter", "KalmanFilter", "UnscentedKalmanFilter"]
