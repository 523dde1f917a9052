"""Simulated tags, as a detector that publishes them on TF reports them."""

from pf_localization.models.geometry import Transform3D
from pf_localization.models.records import LandmarkDetections, Transform


def convert_tags_to_transforms(records):
    for record in records:
        if not isinstance(record, LandmarkDetections):
            yield record
            continue
        for index, name in enumerate(record.ids):
            pose = Transform3D(tuple(record.positions[index]), tuple(record.orientations[index]))
            yield Transform(record.stamp, pose, record.sensor_frame, f"tag36h11:{name}")
