# JMU-ROBOTICS-VIVA/ros2_aruco: parallel arrays of ids and poses.
# Its camera_frame, if set, must be the camera's optical frame.
/**:
  ros__parameters:
    landmark_topic: aruco_markers
    landmark_type: ros2_aruco_interfaces/msg/ArucoMarkers
    landmark_id_field: marker_ids[]
    landmark_pose_field: poses[]
    landmark_axes: [right, up, out]
