"""map→odom completes the TF tree to the 6-DoF estimate."""

import pytest

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Elevation, Pose, Transform3D
from pf_localization.models.records import SECOND, InitialPose, Odometry, Transform

ELEVATION = Elevation(3.0, 0.05, -0.15)
BASE_OFFSET = Transform3D((0.0, 0.0, 0.13))


@pytest.mark.parametrize("is_on_tf", [True, False])
def test_tf_tree_gives_the_elevated_estimate(is_on_tf):
    localizer = Localizer({"random_seed": 1, "base_frame_id": "base_link"})
    localizer.feed(Transform(0, BASE_OFFSET, "base_footprint", "base_link", static=True))
    localizer.feed(InitialPose(0, Pose(5, -2, 1)))
    for index in range(1, 4):
        stamp, pose = index * SECOND // 10, Pose(20 + index / 10, 1, 0.3)
        odometry = Elevation(*[is_on_tf * index * value for value in (1, 0.1, 0.05)]).lift_pose(
            pose
        )
        localizer.feed(
            Transform(stamp, odometry, "odom", "base_footprint")
            if is_on_tf
            else Odometry(stamp, pose, child_frame="base_footprint")
        )
    estimate = localizer.estimate()._replace(elevation=ELEVATION)
    actual = localizer.compute_map_to_odom(estimate).compose(odometry).compose(BASE_OFFSET)
    assert actual.translation == pytest.approx((*estimate.pose[:2], ELEVATION.z))
    assert actual.rotation == pytest.approx(estimate.transform.rotation)
