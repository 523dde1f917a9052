<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>pf_localization</name>
  <version>0.1.0</version>
  <description>Particle-filter localization from odometry, laser scans, beacon ranges, GNSS and position fixes.</description>
  <maintainer email="maintainers@users.noreply.pflocalization.example">Pflocalization maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pyproj</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <!-- For the command line. The node runs without them. The commands that read or write bags also
       need rosbags and mcap, whose rosdep keys use pip and fail from Ubuntu 24.04 on (PEP 668).
       docs/robot.md installs them in a virtual environment. -->
  <exec_depend>python3-click</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-tqdm</exec_depend>

  <!-- The node uses bond, nav2_msgs, vision_msgs and robot_localization's services where they are
       installed, and runs without them. -->
  <test_depend>bond</test_depend>
  <test_depend condition="$ROS_DISTRO != rolling">nav2_msgs</test_depend> <!-- Not released there. -->
  <test_depend>geographic_msgs</test_depend>
  <test_depend>robot_localization</test_depend>
  <test_depend>vision_msgs</test_depend>

  <test_depend>launch_testing</test_depend>
  <test_depend>launch_testing_ros</test_depend>
  <test_depend>python3-hypothesis</test_depend>
  <test_depend>python3-matplotlib</test_depend>
  <test_depend>python3-psutil</test_depend>
  <test_depend>python3-pytest</test_depend>
  <test_depend>rosgraph_msgs</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
