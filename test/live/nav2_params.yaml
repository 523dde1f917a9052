# Every parameter that Nav2's bringup gives AMCL, at its stock value, and another node's section.
amcl:
  ros__parameters:
    global_frame_id: map
    odom_frame_id: odom
    base_frame_id: base_footprint
    scan_topic: scan
    tf_broadcast: true
    transform_tolerance: 1.0
    save_pose_rate: 0.5

    robot_model_type: nav2_amcl::DifferentialMotionModel
    alpha1: 0.2
    alpha2: 0.2
    alpha3: 0.2
    alpha4: 0.2
    alpha5: 0.2
    update_min_d: 0.25
    update_min_a: 0.2

    laser_model_type: likelihood_field
    laser_min_range: -1.0
    laser_max_range: 100.0
    laser_likelihood_max_dist: 2.0
    max_beams: 60
    sigma_hit: 0.2
    lambda_short: 0.1
    z_hit: 0.5
    z_rand: 0.5
    z_short: 0.05
    z_max: 0.05
    do_beamskip: false
    beam_skip_distance: 0.5
    beam_skip_threshold: 0.3
    beam_skip_error_threshold: 0.9

    min_particles: 500
    max_particles: 2000
    pf_err: 0.05
    pf_z: 0.99
    resample_interval: 1
    recovery_alpha_slow: 0.0
    recovery_alpha_fast: 0.0

bt_navigator:
  ros__parameters:
    robot_base_frame: base_link
