"""Write a simulated drive as a ROS 2 bag, with ground truth, map, beacon and landmark files."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image
from rosbags import interfaces
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from pf_localization.errors import InputError
from pf_localization.formats.landmark_file import build_landmark_entry
from pf_localization.formats.tum import format_tum_line
from pf_localization.models.geometry import Covariance, Pose, Vector
from pf_localization.models.maps.map_set import Landmark
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import (
    SECOND,
    BeaconRange,
    Detection,
    GnssFix,
    Heading,
    Imu,
    LandmarkDetections,
    OccupancyMap,
    Odometry,
    PointCloud,
    PointCloudMap,
    PositionFix,
    Scan,
    Transform,
)
from pf_localization.offline.landmark_recording import build_detection_array
from pf_localization.offline.staging import stage_outputs
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.sensors import StampedRecord, Wheels, time_to_stamp

_OUTPUT_NAMES = (
    "bag",
    "reference.tum",
    "map.yaml",
    "map.png",
    "map.pcd",
    "beacons.yaml",
    "landmarks.yaml",
)
_UNKNOWN_YAW_VARIANCE = 1e6  # rad²; the drivers' convention for an unmeasured yaw
_FLOAT32_TYPE = 7  # PointField.FLOAT32
_DEFAULT_DURATION = interfaces.QosTime(0, 0)
_LATCHED_QOS = interfaces.Qos(
    interfaces.QosHistory.KEEP_LAST,
    100,
    interfaces.QosReliability.RELIABLE,
    interfaces.QosDurability.TRANSIENT_LOCAL,
    _DEFAULT_DURATION,
    _DEFAULT_DURATION,
    interfaces.QosLiveliness.AUTOMATIC,
    _DEFAULT_DURATION,
    avoid_ros_namespace_conventions=False,
)


def record(drive: Drive, out: Path) -> None:
    """Write bag/, reference.tum and any map, beacon and landmark files of `drive` to `out`.

    Raise InputError if an output exists already or the directory `out` is not writable.
    """
    for name in _OUTPUT_NAMES:
        _check_absent(out / name)
    try:
        with stage_outputs(out, "--out", _check_absent) as staging_directory:
            write_bag(staging_directory / "bag", drive)
            _write_reference(staging_directory / "reference.tum", drive)
            if drive.map:
                write_map(staging_directory / "map.yaml", drive.map)
            if drive.cloud_map:
                write_cloud_map(staging_directory / "map.pcd", drive.cloud_map)
            if drive.beacons:
                write_beacons(staging_directory / "beacons.yaml", drive.beacons)
            if drive.landmarks:
                write_landmarks(staging_directory / "landmarks.yaml", drive.landmarks)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another --out") from None


def _check_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already; remove it or choose another --out")


def write_bag(path: Path, records: Iterable[StampedRecord]) -> None:
    """Write `records` as an MCAP bag of Jazzy messages, with receive times equal to the stamps."""
    builder, connections = MessageBuilder(), dict[str, interfaces.Connection]()
    bag = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
    bag.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with bag:
        for record in records:
            message, topic = builder.build_message(record), "/" + record.topic.lstrip("/")
            if topic not in connections:
                is_latched = isinstance(record, Transform) and record.static
                connections[topic] = bag.add_connection(
                    topic,
                    message.__msgtype__,
                    typestore=builder.store,
                    offered_qos_profiles=[_LATCHED_QOS] if is_latched else [],
                )
            data = builder.store.serialize_cdr(message, message.__msgtype__)
            bag.write(connections[topic], record.stamp, data)


def write_map(path: Path, occupancy_map: OccupancyMap) -> None:
    """Write `occupancy_map` as a map_server YAML file at `path` and a PNG with the same stem."""
    cells, thresholds = occupancy_map.cells, select_thresholds(occupancy_map.cells)
    pixels = np.full(cells.shape, 205, np.uint8)
    pixels[thresholds.is_free(cells)], pixels[thresholds.is_occupied(cells)] = 254, 0
    Image.fromarray(pixels[::-1]).save(image_path := path.with_suffix(".png"))
    geometry_fields = {
        "resolution": occupancy_map.resolution,
        "origin": [round(value, 9) for value in occupancy_map.origin],
    }
    threshold_fields = {"negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}
    _write_yaml(path, {"image": image_path.name, **geometry_fields, **threshold_fields})


def write_cloud_map(path: Path, cloud_map: PointCloudMap) -> None:
    """Write `cloud_map` as a binary PCD file, in float64 if it has an `offset`."""
    points = cloud_map.points
    if any(cloud_map.offset):
        points = points + np.array(cloud_map.offset, np.float64)
    size, count = points.itemsize, len(points)
    header = (
        f"VERSION 0.7\nFIELDS x y z\nSIZE {size} {size} {size}\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {count}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {count}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + points.astype(f"<f{size}").tobytes())


def write_beacons(path: Path, beacons: Mapping[str, Vector]) -> None:
    _write_yaml(path, {"beacons": {name: list(position) for name, position in beacons.items()}})


def write_landmarks(path: Path, landmarks: Mapping[str, Landmark]) -> None:
    entries = {name: build_landmark_entry(landmark) for name, landmark in landmarks.items()}
    _write_yaml(path, {"landmarks": entries})


def _write_yaml(path: Path, document: object) -> None:
    path.write_text(yaml.safe_dump(document, default_flow_style=None, sort_keys=False))


def _write_reference(path: Path, drive: Drive) -> None:
    """Write the ground truth in TUM format, at the stamps of the wheels or of the first sensor."""
    wheels = (sensor for sensor in drive.sensors if isinstance(sensor, Wheels))
    sensor = next(wheels, drive.sensors[0])
    route = drive.route
    with path.open("w") as file:
        for time_s, pose, _ in sensor.iterate_samples(route):
            elevation = route.get_elevation(time_s) if route.ground else None
            file.write(format_tum_line(time_to_stamp(time_s), pose, elevation))


class MessageBuilder:
    """Converts simulated records to rosbags message objects with Jazzy's definitions."""

    def __init__(self) -> None:
        self.store = get_typestore(Stores.ROS2_JAZZY)

    def build_message(self, record: StampedRecord) -> Any:
        create, create_geometry = self._create_message, self._create_geometry_message
        match record:
            case Odometry():
                zero_vector = create_geometry("Vector3", 0.0, 0.0, 0.0)
                twist = create_geometry(
                    "TwistWithCovariance",
                    create_geometry("Twist", zero_vector, zero_vector),
                    np.zeros(36),
                )
                fields = record.child_frame, self._build_pose(record.pose, Covariance()), twist
                return create(
                    "nav_msgs/msg/Odometry", self._build_header(record, record.frame), *fields
                )
            case Transform():
                translation, rotation = record.transform
                transform = create_geometry(
                    "Transform",
                    create_geometry("Vector3", *translation),
                    create_geometry("Quaternion", *rotation),
                )
                stamped = create_geometry(
                    "TransformStamped",
                    self._build_header(record, record.frame),
                    record.child_frame,
                    transform,
                )
                return create("tf2_msgs/msg/TFMessage", [stamped])
            case PositionFix():
                covariance = (
                    record.covariance._replace(aa=_UNKNOWN_YAW_VARIANCE)
                    if record.yaw is None
                    else record.covariance
                )
                pose = self._build_pose(Pose(record.x, record.y, record.yaw or 0.0), covariance)
                return create_geometry(
                    "PoseWithCovarianceStamped",
                    self._build_header(record, record.frame or "map"),
                    pose,
                )
            case BeaconRange():
                range_fields = 0, math.tau, 0.0, math.inf, record.distance, record.variance
                return create(
                    "sensor_msgs/msg/Range",
                    self._build_header(record, record.beacon),
                    *range_fields,
                )
            case GnssFix():
                xx, xy, _, yy, _, _ = record.covariance
                return create(
                    "sensor_msgs/msg/NavSatFix",
                    self._build_header(record, record.sensor_frame),
                    create("sensor_msgs/msg/NavSatStatus", record.status, 1),  # SERVICE_GPS
                    *(record.latitude, record.longitude, record.altitude),
                    np.array([xx, xy, 0, xy, yy, 0, 0, 0, xx + yy]),
                    3 if xx else 0,  # COVARIANCE_TYPE_KNOWN or COVARIANCE_TYPE_UNKNOWN
                )
            case Imu():
                return self._build_imu(record)
            case Heading():
                return self._build_heading(record)
            case Detection():
                poses = [
                    self._build_pose(Pose(*position), Covariance()).pose
                    for position in record.positions
                ]
                return create_geometry("PoseArray", self._build_header(record, "map"), poses)
            case Scan():
                angle_max = record.angle_min + record.angle_increment * (len(record.ranges) - 1)
                return create(
                    "sensor_msgs/msg/LaserScan",
                    self._build_header(record, record.sensor_frame),
                    *(record.angle_min, angle_max, record.angle_increment),
                    *(record.time_increment, 0.0),  # scan_time is unused
                    *(record.range_min, record.range_max, record.ranges),
                    np.zeros(0, np.float32) if record.intensities is None else record.intensities,
                )
            case LandmarkDetections():
                header = self._build_header(record, record.sensor_frame)
                return build_detection_array(self.store, header, record)
            case PointCloud():
                return self._build_cloud(record)
        raise TypeError(f"no message type for {type(record).__name__}")

    def _create_message(self, name: str, *fields: Any) -> Any:
        return self.store.types[name](*fields)

    def _create_geometry_message(self, name: str, *fields: object) -> Any:
        return self._create_message(f"geometry_msgs/msg/{name}", *fields)

    def _build_header(self, record: StampedRecord, frame: str) -> Any:
        stamp = self._create_message("builtin_interfaces/msg/Time", *divmod(record.stamp, SECOND))
        return self._create_message("std_msgs/msg/Header", stamp, frame)

    def _build_cloud(self, record: PointCloud) -> Any:
        """Build a sensor_msgs/PointCloud2 of float32 x, y, z and, as Velodyne's, `time` (s)."""
        values = record.points
        if record.times is not None:
            values = np.c_[values, record.times * record.time_scale + record.time_offset]
        count, field_count = values.shape
        fields = [
            self._create_message("sensor_msgs/msg/PointField", name, 4 * index, _FLOAT32_TYPE, 1)
            for index, name in enumerate(("x", "y", "z", "time")[:field_count])
        ]
        data = np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8)
        return self._create_message(
            "sensor_msgs/msg/PointCloud2",
            self._build_header(record, record.sensor_frame),
            *(1, count, fields, False),  # height, width, fields, is_bigendian
            *(4 * field_count, len(data), data, bool(np.isfinite(values).all())),
        )

    def _build_heading(self, record: Heading) -> Any:
        """Build a sensor_msgs/Imu if `record` has a variance, and else a QuaternionStamped."""
        stamp, topic, frame = record.stamp, record.topic, record.sensor_frame
        if record.yaw_variance:
            imu = Imu(stamp, topic, frame, None, None, record.orientation)
            return self._build_imu(imu, record.yaw_variance)
        quaternion = self._create_geometry_message("Quaternion", *record.orientation)
        header = self._build_header(record, frame)
        return self._create_geometry_message("QuaternionStamped", header, quaternion)

    def _build_imu(self, record: Imu, yaw_variance: float = 0.0) -> Any:
        """Build a sensor_msgs/Imu, in which a covariance that starts with -1 means absent."""
        fields = []
        for name, values, default, z_variance in (
            ("Quaternion", record.orientation, (0.0, 0.0, 0.0, 1.0), yaw_variance),
            ("Vector3", record.angular_velocity, (0.0, 0.0, 0.0), 0.0),
            ("Vector3", record.linear_acceleration, (0.0, 0.0, 0.0), 0.0),
        ):
            covariance = np.diag([0.0 if values else -1.0, 0.0, z_variance]).ravel()
            fields += [self._create_geometry_message(name, *(values or default)), covariance]
        header = self._build_header(record, record.sensor_frame)
        return self._create_message("sensor_msgs/msg/Imu", header, *fields)

    def _build_pose(self, pose: Pose, covariance: Covariance) -> Any:
        matrix = np.zeros((6, 6))
        matrix[np.ix_((0, 1, 5), (0, 1, 5))] = covariance.matrix
        position = self._create_geometry_message("Point", pose.x, pose.y, 0.0)
        pose_message = self._create_geometry_message(
            "Pose", position, self._create_geometry_message("Quaternion", *pose.quaternion)
        )
        return self._create_geometry_message("PoseWithCovariance", pose_message, matrix.ravel())
