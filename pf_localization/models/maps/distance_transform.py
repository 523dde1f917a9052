"""A bounded Euclidean distance transform and a maximum filter.

scipy.ndimage gives the same values, but its import takes 30 MB, and its transform is slower.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.bool_ | np.floating)


def compute_squared_distances(targets: NDArray[np.bool_], radius: int) -> NDArray[np.uint16]:
    """Return each cell's squared distance to the nearest of `targets` (rows, columns), in cells².

    The value is exact up to `radius`², at which it saturates. `radius` is at most 127.
    """
    vertical = np.where(targets, np.uint8(0), np.uint8(radius))
    for shift in (1 << bit for bit in range(radius.bit_length())):
        shifted = vertical + np.uint8(shift)
        np.minimum(vertical[shift:], shifted[:-shift], out=vertical[shift:])
        np.minimum(vertical[:-shift], shifted[shift:], out=vertical[:-shift])
    squares = np.square(vertical.T, dtype=np.uint16, order="C")  # so that each shift is contiguous
    result = squares.copy()
    for shift in range(1, radius):
        shifted_squares = squares + np.uint16(shift * shift)
        np.minimum(result[shift:], shifted_squares[:-shift], out=result[shift:])
        np.minimum(result[:-shift], shifted_squares[shift:], out=result[:-shift])
    return result.T


def filter_maximum(values: NDArray[T], radius: int) -> NDArray[T]:
    """Return the maximum of `values` (rows, columns) within `radius` cells along both axes."""
    for _ in range(2):
        result = values.copy()
        for shift in range(1, radius + 1):
            np.maximum(result[shift:], values[:-shift], out=result[shift:])
            np.maximum(result[:-shift], values[shift:], out=result[:-shift])
        values = result.T
    return values
