# Decawave DWM1001 through ctu-vras/dwm1001_ros (branch ros2-kilted): one message holds an array of
# anchor ids and distances, with no header. For TIERS' driver, use dwm1001_tiers.yaml.
# Name the beacons by their four hexadecimal digits, quoted, as in `"0A13": [0.0, 4.5, 2.1]`.
/**:
  ros__parameters:
    range_topic: ID_5772/distances  # Replace 5772 with the tag's id.
    range_type: dwm1001_ros_interfaces/msg/UWBMeas  # ROS 1: dwm1001_ros/msg/UWBMeas
    range_id_field: measurements[].id
    range_distance_field: measurements[].dist
    range_unit: m
