# Outdoors, with wheel odometry and a GNSS (GPS) receiver. TF must contain the antenna's frame.
/**:
  ros__parameters:
    fix_topic: fix

    # The origin of the map frame: latitude and longitude in degrees, and altitude in metres.
    # robot_localization's third value is a yaw, which belongs in datum_heading.
    # If unset, the first valid fix is the datum, and the frame differs between runs.
    # datum: [48.137, 11.575, 520.0]

    # To use a lidar map as well, set the datum of its origin and the direction of its x axis,
    # in radians counter-clockwise from east.
    # datum_heading: 0.0
