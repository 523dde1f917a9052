beacons:
  door: [0.5, 7.0, 2.4]
  kitchen: [8.0, 0.5, 2.0]
  stairs: [21.5, 3.0, 2.6]
  window: [15.0, 13.5, 2.2]
