# AprilRobotics/apriltag_ros, in a ROS 1 bag or through a bridge.
# A bundle is one landmark: give the pose of its origin under the first id that its messages list.
/**:
  ros__parameters:
    landmark_topic: tag_detections
    landmark_type: apriltag_ros/msg/AprilTagDetectionArray
    landmark_id_field: detections[].id[]
    landmark_pose_field: detections[].pose
    landmark_axes: [right, up, out]
