# A non-adaptive filter on a linear-Gaussian model, for which the Kalman filter is exact.
/**:
  ros__parameters:
    robot_model_type: planar  # state (x, y); odometry adds its (dx, dy)
    planar_noise: 1.0         # m, for each odometry message
    set_initial_pose: true    # at the origin, unless initial_pose is set
    initial_spread: 5.0       # m
    position_model: gaussian
    position_noise: 2.0       # m
    min_particles: 1000       # equal to max_particles, for a fixed particle count
    max_particles: 1000
    resample_threshold: 0.5
    estimate: mean
    recovery: false
