"""The increments that the slip model offers to scan odometry."""

import pytest

from pf_localization.models.geometry import Pose
from pf_localization.models.motion.slip import SlipModel


@pytest.mark.parametrize(("first_travel_m", "expected_count"), [(0.1, 2), (-0.1, 1)])
def test_opposite_travel_is_offered_only_for_unsigned_odometry(first_travel_m, expected_count):
    model, pose = SlipModel(), Pose()
    for travel_m, correction_m in (0, 0), (first_travel_m, 0), (0.1, -0.2):
        pose = pose.compose(Pose(travel_m))
        model.set_end_pose(pose, 0.0)
        model.record_correction(pose, 0.0, Pose(correction_m), (0.0, 1.0, 1.0))
    assert len(model.get_increments()) == expected_count
