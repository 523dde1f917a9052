"""Build vision_msgs/Detection3DArray messages, which rosbags does not define."""

from typing import Any

import numpy as np
from rosbags.typesys import get_types_from_msg
from rosbags.typesys.store import Typestore

from pf_localization.models.records import LandmarkDetections

_DEFINITIONS = {
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": (
        "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose"
    ),
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": (
        "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id"
    ),
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
}


def build_detection_array(store: Typestore, header: Any, record: LandmarkDetections) -> Any:
    """Return the message for `record`, and add its definitions to `store` on first use."""
    if "vision_msgs/msg/Detection3DArray" not in store.types:
        for name, text in _DEFINITIONS.items():
            store.register(get_types_from_msg(text, f"vision_msgs/msg/{name}"))

    def create_message(name: str, *fields: Any) -> Any:
        package = "vision_msgs" if name in _DEFINITIONS else "geometry_msgs"
        return store.types[f"{package}/msg/{name}"](*fields)

    detections = []
    for index, name in enumerate(record.ids):
        orientation = np.array([0.0, 0.0, 0.0, 1.0])
        if record.orientations is not None and np.isfinite(record.orientations[index]).all():
            orientation = record.orientations[index]
        position = create_message("Point", *record.positions[index])
        pose = create_message("Pose", position, create_message("Quaternion", *orientation))
        covariance = np.zeros(36) if record.covariances is None else record.covariances[index]
        result = create_message(
            "ObjectHypothesisWithPose",
            create_message("ObjectHypothesis", name, 1.0),
            create_message("PoseWithCovariance", pose, covariance.ravel()),
        )
        box = create_message("BoundingBox3D", pose, create_message("Vector3", 0.0, 0.0, 0.0))
        detections.append(create_message("Detection3D", header, [result], box, ""))
    return create_message("Detection3DArray", header, detections)
