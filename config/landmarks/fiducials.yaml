# aruco_detect of UbiquityRobotics/fiducials. Do not run fiducial_slam: it publishes map to odom too.
/**:
  ros__parameters:
    landmark_topic: fiducial_transforms
    landmark_type: fiducial_msgs/msg/FiducialTransformArray
    landmark_id_field: transforms[].fiducial_id
    landmark_pose_field: transforms[].transform
    landmark_axes: [right, up, out]
