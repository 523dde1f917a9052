# Retroreflectors in the intensities of a 2D lidar.
/**:
  ros__parameters:
    reflector_topic: scan
    # The unit depends on the driver. Choose a value between the walls' and the reflectors'.
    reflector_min_intensity: 400.0
    reflector_diameter: 0.08  # metres; 0.0 for flat tape
    # With no occupancy map, also set:
    # scan_topic: ""
