# The default params_file of amcl.launch.py. An existing nav2_params.yaml works unchanged.
# These are the AMCL parameters that matter most here, at their defaults. See docs/amcl.md.
amcl:
  ros__parameters:
    global_frame_id: map
    odom_frame_id: odom
    base_frame_id: ""  # empty: the child frame of odom in TF
    scan_topic: scan
    map_topic: map
    robot_model_type: nav2_amcl::DifferentialMotionModel  # or nav2_amcl::OmniMotionModel
    set_initial_pose: false  # false: global localization, unless initialpose is received
    tf_broadcast: true
    transform_tolerance: 1.0  # seconds added to the transform's stamp
