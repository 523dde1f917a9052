# Builds the definitions in the folder ${PACKAGE} as a ROS interface package of that name.
# ${DEPENDENCIES} lists the packages whose types they use.
cmake_minimum_required(VERSION 3.20)
project(${PACKAGE})

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
foreach(dependency IN LISTS DEPENDENCIES)
  find_package(${dependency} REQUIRED)
endforeach()

# rclpy loads only the C type support. The C++ generators would take 40% of the build.
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "^[a-z_]+_cpp:")

file(GLOB definitions RELATIVE "${PROJECT_SOURCE_DIR}" msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PACKAGE} ${definitions} DEPENDENCIES ${DEPENDENCIES})
ament_package()
