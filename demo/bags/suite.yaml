# An example suite: pf-localization evaluate demo/bags/suite.yaml
seeds: [1, 2]
initial_pose: reference
thresholds: {tracking: 0.95}

bags:
  laser:
    bag: laser/bag
    map: laser/map.yaml
    reference: laser/reference.tum
    thresholds: {rmse: 0.05}
  beacons:
    bag: beacons/bag
    beacons: beacons/beacons.yaml
    reference: beacons/reference.tum
    thresholds: {rmse: 0.2}
  position:
    bag: position/bag
    reference: position/reference.tum
    thresholds: {rmse: 0.3}
