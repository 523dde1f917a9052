# Pozyx through GTEC's drivers: one message per distance, in millimetres, with no header.
# Name the beacons by their ids in the beacon file, as in `0x6e5b: [0.0, 4.5, 2.1]` or `28251: ...`.
# The id is an int16, so subtract 65536 from one above 0x7fff.
/**:
  ros__parameters:
    range_topic:  # Keep only one if both are published.
      - /gtec/uwb/ranging/pozyx  # GTEC-UDC/ros2_uwb_tools (ROS 2)
      - gtec/toa/ranging  # GTEC-UDC/rosuwbranging (ROS 1)
    range_type: gtec_msgs/msg/Ranging
    range_id_field: anchor_id  # also matches ROS 1's anchorId
    range_distance_field: range
    range_unit: mm
