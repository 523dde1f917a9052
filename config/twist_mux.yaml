# Blocks Nav2's velocity commands while the pose is invalid, or the localization node is silent:
#   ros2 run twist_mux twist_mux --ros-args --params-file twist_mux.yaml -r cmd_vel_out:=cmd_vel_base
# The base's driver subscribes to cmd_vel_base. See docs/robot.md, "Stopping the robot".
twist_mux:
  ros__parameters:
    use_stamped: false  # true for TwistStamped, as with Nav2's enable_stamped_cmd_vel
    topics:
      navigation:
        topic: cmd_vel
        timeout: 0.5
        priority: 10
      joystick:  # not below the lock's priority, so an operator can drive a lost robot
        topic: cmd_vel_joy
        timeout: 0.5
        priority: 100
    locks:
      localization:
        topic: localization_lost
        timeout: 2.0  # s, as a float. Receiving a very large map can pause the node for 1 s.
        priority: 100
