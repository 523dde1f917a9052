# The most commonly used settings, at their defaults. docs/settings.md lists all of them.
# `pf-localization replay --params` reads this file too.
/**:
  ros__parameters:
    # Frames. The node broadcasts the transform from the global frame to the odom frame.
    global_frame_id: map
    odom_frame_id: odom
    base_frame_id: ""  # empty: the odometry's child frame

    # Inputs. Each is optional, and takes one topic, a list of them, or "" for none.
    odom_topic: odom  # without it, odometry comes from TF
    scan_topic: scan  # multiple lidars: [front/scan, rear/scan]
    points_topic: points  # 3D lidars and depth cameras; see lidar_3d.yaml
    map_topic: map
    map_points_topic: map_points  # a 3D map
    position_topic: position
    range_topic: range
    landmark_topic: landmarks  # tags or poles, as vision_msgs/Detection3DArray
    fix_topic: fix
    imu_topic: imu  # the gyro's yaw rate, roll and pitch
    heading_topic: heading  # an absolute heading; see rtk.yaml

    map_file: ""  # a map_server YAML, PCD or PLY file, for a robot that runs no map server
    beacons_file: ""  # needed for ranges; config/uwb/ has examples for UWB drivers
    landmarks_file: ""  # needed for landmarks; config/landmarks/ has examples for detectors

    robot_model_type: differential  # omnidirectional for a holonomic base

    # Without an initial pose, the node runs global localization on its first measurements.
    set_initial_pose: false
    initial_pose: {x: 0.0, y: 0.0, yaw: 0.0}
    saved_pose_filepath: ""  # e.g. ~/.ros/pose.json, to resume after a restart

    tf_broadcast: true
    transform_tolerance: 1.0  # seconds added to the transform's stamp
    tf_broadcast_when_lost: false  # false: Nav2 halts when the robot is lost

    autostart_node: true  # false where a lifecycle manager starts the node
