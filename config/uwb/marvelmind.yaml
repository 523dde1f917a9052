# Marvelmind's ROS 2 driver: one message per distance, with no header.
# Name the beacons by their addresses in the beacon file, as in `12: [0.0, 4.5, 2.1]`.
/**:
  ros__parameters:
    range_topic: beacon_raw_distance
    range_type: marvelmind_ros2_msgs/msg/BeaconDistance
    range_id_field: address_beacon
    range_distance_field: distance_m
    range_unit: m
