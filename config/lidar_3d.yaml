# A 3D lidar on a point-cloud map. TF must contain the lidar's frame, and the IMU's.
/**:
  ros__parameters:
    points_topic: points  # or a list, for several lidars
    points_type: PointCloud2  # livox_ros_driver2/msg/CustomMsg for Livox's msg_* launch files
    map_points_topic: map_points  # or map_file, with a .pcd or .ply file
    scan_topic: ""  # A scan that is derived from the same lidar must not be used too.
    imu_topic: imu  # optional: the yaw rate, roll and pitch
    odometry_source: external  # internal if the robot has no odometry
