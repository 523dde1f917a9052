# Anonymous poles, trees or cones, from any detector that publishes a PoseArray in its sensor's frame.
/**:
  ros__parameters:
    landmark_topic: poles
    landmark_type: geometry_msgs/msg/PoseArray
    landmark_id_field: ""
    landmark_pose_field: poses[]
    landmark_axes: ""  # The orientations mean nothing.
