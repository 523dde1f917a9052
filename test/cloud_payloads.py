"""Build point cloud messages with any layout, through rosbags."""

import numpy as np
from bag_writer import create_typestore

from pf_localization.models.records import SECOND

LIVOX_TYPE = "livox_ros_driver2/msg/CustomMsg"
LIVOX_DEFINITIONS = {
    "livox_ros_driver2/msg/CustomPoint": "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\n"
    "uint8 reflectivity\nuint8 tag\nuint8 line",
    LIVOX_TYPE: "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\n"
    "uint8[3] rsvd\nCustomPoint[] points",
}
STORE = create_typestore(LIVOX_DEFINITIONS)
XYZ = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
_DATATYPES = "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"


def build_header(stamp, frame, store=STORE):
    time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, SECOND))
    header_type = store.types["std_msgs/msg/Header"]
    return header_type(*[0] * ("seq" in header_type.__annotations__), time, frame)


def build_cloud(
    points, fields=XYZ, step=12, *, stamp=0, frame="lidar", height=1, padding=0, order="<", **values
):
    """Return a PointCloud2. `fields` has (type code, offset) by name; `values` fills the others."""
    rows = np.zeros(
        len(points),
        {
            "names": list(fields),
            "formats": [order + code for code, _ in fields.values()],
            "offsets": [offset for _, offset in fields.values()],
            "itemsize": step,
        },
    )
    for name, column in (dict(zip("xyz", np.transpose(points), strict=True)) | values).items():
        rows[name] = column
    width = len(points) // height
    data = np.frombuffer(rows.tobytes(), np.uint8).reshape(height, width * step)
    return STORE.types["sensor_msgs/msg/PointCloud2"](
        header=build_header(stamp, frame),
        height=height,
        width=width,
        fields=[
            STORE.types["sensor_msgs/msg/PointField"](name, offset, _DATATYPES.index(code) + 1, 1)
            for name, (code, offset) in fields.items()
        ],
        is_bigendian=order == ">",
        point_step=step,
        row_step=width * step + padding,
        data=np.pad(data, ((0, 0), (0, padding))).ravel(),
        is_dense=False,
    )


def build_livox_cloud(points, times_ns, stamp, timebase, frame="livox", store=STORE):
    point_type = store.types["livox_ros_driver2/msg/CustomPoint"]
    items = [
        point_type(int(time), *point, 9, 0, 1)
        for time, point in zip(times_ns, points.tolist(), strict=True)
    ]
    header = build_header(stamp, frame, store)
    return store.types[LIVOX_TYPE](header, timebase, len(items), 0, np.zeros(3, np.uint8), items)


def serialize_message(message, *, little_endian=True):
    return bytes(STORE.serialize_cdr(message, message.__msgtype__, little_endian=little_endian))
