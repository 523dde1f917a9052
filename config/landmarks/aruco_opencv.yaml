# fictionlab/ros_aruco_opencv. Leave its output_frame empty: the errors depend on the line of sight
# from the message's frame. For boards, read boards[].board_name and boards[].pose.
/**:
  ros__parameters:
    landmark_topic: aruco_detections
    landmark_type: aruco_opencv_msgs/msg/ArucoDetection
    landmark_id_field: markers[].marker_id
    landmark_pose_field: markers[].pose
    landmark_axes: [right, up, out]
