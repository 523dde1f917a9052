"""The ROS 2 lifecycle node: connects rclpy topics, services and parameters to the localizer."""
