# Nooploop LinkTrack through nlink_parser: one message holds an array of distances, with no header.
# Name the beacons by their node ids in the beacon file, as in `0: [0.0, 4.5, 2.1]`.
/**:
  ros__parameters:
    range_topic: nlink_linktrack_nodeframe3
    # nlink_parser is for ROS 1. A ROS 2 port may have another package name, as in
    # nlink_parser2/msg/LinktrackNodeframe3 for learnsyslab/nlink_parser2.
    range_type: nlink_parser/msg/LinktrackNodeframe3
    range_id_field: nodes[].id
    range_distance_field: nodes[].dis
    range_unit: m
