# NVIDIA's isaac_ros_apriltag. Its z axis points into the tag.
/**:
  ros__parameters:
    landmark_topic: tag_detections
    landmark_type: isaac_ros_apriltag_interfaces/msg/AprilTagDetectionArray
    landmark_id_field: detections[].id
    landmark_pose_field: detections[].pose
    # If an upright tag that faces the camera has a quaternion near [0, 0, 1, 0] and not
    # [0, 0, 0, 1], set [left, up, in].
    landmark_axes: [right, down, in]
