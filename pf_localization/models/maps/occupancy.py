"""Classification of a map's cell values, which may be probabilities, as free or occupied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.records import OCCUPIED

_FREE_THRESHOLD, _OCCUPIED_THRESHOLD = 25, 65  # %: the defaults of map_server's map saver
_PRIOR_PROBABILITY = 50  # %, of a cell with no evidence


class OccupancyThresholds(NamedTuple):
    """Values 0 to `max_free` are free, `min_occupied` to 100 occupied, and all others unknown."""

    max_free: int
    min_occupied: int

    def is_free(self, cells: NDArray[np.int8]) -> NDArray[np.bool_]:
        return _view_as_unsigned(cells) <= self.max_free

    def is_occupied(self, cells: NDArray[np.int8]) -> NDArray[np.bool_]:
        mask = cells >= self.min_occupied
        mask &= cells <= OCCUPIED
        return mask


def select_thresholds(cells: NDArray[np.int8]) -> OccupancyThresholds:
    """Return the thresholds for a whole map's `cells`.

    A threshold that no cell reaches moves to the prior probability. A maximum of 1 indicates a
    binary map, which is the encoding that the comment in OccupancyGrid.msg describes.
    """
    minimum, maximum = _view_as_unsigned(cells).min(initial=255), cells.max(initial=0)
    if maximum == 1:
        return OccupancyThresholds(0, 1)
    return OccupancyThresholds(
        _FREE_THRESHOLD if minimum <= _FREE_THRESHOLD else _PRIOR_PROBABILITY - 1,
        _OCCUPIED_THRESHOLD if maximum >= _OCCUPIED_THRESHOLD else _PRIOR_PROBABILITY + 1,
    )


def _view_as_unsigned(cells: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Map the negative (unknown) values to 128 and above, without copying an int8 array."""
    return cells.astype(np.int8, copy=False).view(np.uint8)
