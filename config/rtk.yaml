# Outdoors, with wheel odometry, RTK fixes, a dual-antenna heading and an IMU. It replaces
# robot_localization's global EKF and navsat_transform; see docs/robot_localization.md.
# TF must contain the frames of the antenna, the heading and the IMU.
/**:
  ros__parameters:
    odom_topic: odom
    fix_topic: fix
    imu_topic: imu  # the yaw rate; its own yaw is not used

    # ublox: navheading, with the type and convention below.
    # nmea_navsat_driver: heading, with QuaternionStamped and compass.
    # An IMU with a magnetometer: the same topic as imu_topic.
    heading_topic: heading
    heading_type: Imu
    heading_convention: enu
    heading_offset: 0.0  # rad; the diagnostics give the learned value

    # The origin of the map frame: latitude and longitude in degrees, and altitude in metres.
    # If unset, the first valid fix is the datum, and fromLL answers NaN until it arrives.
    # datum: [48.137, 11.575, 520.0]
