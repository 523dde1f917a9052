# Decawave DWM1001 through TIERS/ros-dwm1001-uwb-localization (ROS 1): the position that the tag
# computes from the anchor positions stored in the modules. No beacon file is needed.
# This driver's distances cannot be used. AN0 to AN3 in its topic names are indices into the tag's
# current anchor list, and refer to other anchors when one drops out. For ranges, see dwm1001.yaml.
/**:
  ros__parameters:
    position_topic: /dwm1001/tag/robot/position  # Replace `robot` with the tag's name.
    position_type: PoseStamped
    position_noise: 0.2
