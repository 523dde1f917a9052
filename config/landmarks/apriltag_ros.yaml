# christianrauch/apriltag_ros: its detections have no pose, so the tags are read from TF.
# Set its pose_estimation_method to pnp: homography has other axes.
# Name the tags by their ids in the landmark file, as in `7: {position: [0.0, 4.5, 1.2], yaw: 0.0}`.
/**:
  ros__parameters:
    landmark_frames: ["tag36h11:{id}"]  # If its tag.frames names the tags, list those names.
    landmark_axes: [right, up, out]
