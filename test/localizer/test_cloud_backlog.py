"""Point clouds that wait for odometry take bounded memory."""

import weakref

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.models.records import MAX_CLOUD_POINTS, SECOND, PointCloud


def test_clouds_with_a_constant_stamp_are_released_beyond_the_point_limit():
    localizer, references = Localizer({"random_seed": 1}), []
    for _ in range(30):
        points = np.broadcast_to(np.float32(1), (MAX_CLOUD_POINTS // 10, 3))
        references.append(weakref.ref(points))
        localizer.feed(PointCloud(SECOND, "points", "", points))
    assert [reference() is not None for reference in references] == [False] * 20 + [True] * 10
