# A 2D lidar with no wheel odometry, as on a legged robot or a hand-held device.
# TF must contain the lidar's frame, and the IMU's if there is one.
/**:
  ros__parameters:
    odometry_source: internal  # The node matches scans, and publishes odom to base_link.
    base_frame_id: base_link
    scan_topic: scan
    imu_topic: imu  # optional: the yaw rate between scans, and roll and pitch to level them
    map_topic: map  # or map_file
    robot_model_type: omnidirectional  # differential if the base cannot move sideways
