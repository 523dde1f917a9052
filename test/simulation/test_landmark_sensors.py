import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.records import LandmarkDetections
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.landmarks import LandmarkDetector, TagCamera, create_wall_tag
from pf_localization.simulation.routes import Route
from pf_localization.simulation.worlds import floor


def collect_detections(sensor, duration_s=0.0, start=(0, 0, 0)):
    drive = Drive(Route.starting(*start).stand(duration_s), sensor, seed=1)
    return [record for record in drive if isinstance(record, LandmarkDetections)]


def observe_tag(distance, incidence, **options):
    """Return the positions (n, 3) and the signed incidences (n,) of a tag straight ahead."""
    tag = create_wall_tag(0.2 + distance, 0, 0.5, math.pi + incidence)
    records = collect_detections(TagCamera({"a": tag}, **options), 30)
    normals = Rotation.from_quat([record.orientations[0] for record in records]).apply((0, 0, 1))
    positions = np.vstack([record.positions for record in records])
    return positions, np.arctan2(normals[:, 0], -normals[:, 2])


def test_tag_pose_is_in_the_optical_frame_with_z_out_of_the_tag():
    camera = TagCamera({"a": create_wall_tag(0.5, 3.2, 1.5, -math.pi / 2)}, pixel_sigma=1e-12)
    (record,) = collect_detections(camera, start=(0, 0, math.pi / 2))
    assert record.positions[0] == pytest.approx((0.5, -1, 3))
    matrix = Rotation.from_quat(record.orientations[0]).as_matrix()
    assert matrix == pytest.approx(np.diag([1, -1, -1]), abs=1e-6)


def test_camera_sees_only_unoccluded_tags_that_face_it():
    tags = {
        "visible": create_wall_tag(6, 3, 0.5, math.pi),
        "pole": Landmark((3, 3, 0.5)),
        "occluded": create_wall_tag(6, 5, 0.5, math.pi),
        "reversed": create_wall_tag(4, 3, 0.5, 0),
        "behind": create_wall_tag(0, 3, 0.5, 0),
        "above": create_wall_tag(2, 3, 3, math.pi),
    }
    camera = TagCamera(tags, world=floor(6, 6, [(4, 4, 1, 1)]))
    (record,) = collect_detections(camera, start=(1, 3, 0))
    assert record.ids == ("visible", "pole")
    assert np.isnan(record.orientations).all(axis=1).tolist() == [False, True]


def test_tag_noise_and_flips_grow_with_distance():
    near_positions, near_incidences = observe_tag(1, 0.3)
    far_positions, far_incidences = observe_tag(4, 0.3)
    assert far_positions.std(axis=0) / near_positions.std(axis=0) == pytest.approx(
        (4, 4, 16), rel=0.05
    )
    assert near_incidences == pytest.approx(0.3, abs=0.05)
    assert 0.2 < np.mean(far_incidences < 0) < 0.45
    assert np.median(np.abs(far_incidences)) == pytest.approx(0.3, abs=0.02)
    assert observe_tag(4, 0.3, has_flips=False)[1].min() > 0


def test_anonymous_detector_has_misses_and_clutter():
    detector = LandmarkDetector(
        {"a": Landmark((3, 4, 0)), "far": Landmark((30, 0, 0)), "behind": Landmark((-3, 0, 0))},
        is_anonymous=True,
        field_of_view=math.pi,
        detection_probability=0.7,
        mean_clutter_count=2,
    )
    records = collect_detections(detector, 50)
    positions = np.vstack([record.positions for record in records]) @ [1, 1j, 0]
    is_true = np.abs(positions - (3 + 4j)) < 0.15
    assert {name for record in records for name in record.ids} == {""}
    assert is_true.sum() / len(records) == pytest.approx(0.7, abs=0.06)
    assert (~is_true).sum() / len(records) == pytest.approx(2, abs=0.2)
    assert np.abs(positions[is_true]).std() == pytest.approx(0.02 + 0.003 * 5, rel=0.15)
    assert positions.real.min() > 0
    assert np.abs(positions).max() < 10


def test_bearing_only_positions_are_unit_vectors():
    detector = LandmarkDetector({"a": Landmark((3, 4, 0))}, is_bearing_only=True, bearing_sigma=0)
    (record,) = collect_detections(detector)
    assert (record.ids, record.is_bearing_only) == (("a",), True)
    assert record.positions[0] == pytest.approx((0.6, 0.8, 0))
