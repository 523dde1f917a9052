# A UWB tag with no odometry: hand-held, worn, or on a vehicle that publishes none.
# config/uwb/ has the range settings of each driver.
/**:
  ros__parameters:
    odometry_source: internal  # The node estimates the motion, and publishes odom to base_link.
    range_topic: range
    beacons_file: ""  # required: set it here, or with the launch argument beacons
