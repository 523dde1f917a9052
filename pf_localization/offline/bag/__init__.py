"""Reading ROS 1 and ROS 2 bags as a stream of records in stamp order."""
