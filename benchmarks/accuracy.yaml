# Position error on public recordings, at the default settings. Thresholds are in metres.
#   PF_LOCALIZATION_DATA=DIRECTORY pf-localization evaluate benchmarks/accuracy.yaml
seeds: [1, 2, 3]
initial_pose: reference

bags:
  intel:
    bag: ${PF_LOCALIZATION_DATA}/laser/intel/bag
    map: ${PF_LOCALIZATION_DATA}/laser/intel/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/intel/reference.tum
    thresholds: {rmse: 0.035}
  fr079:
    bag: ${PF_LOCALIZATION_DATA}/laser/fr079/bag
    map: ${PF_LOCALIZATION_DATA}/laser/fr079/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/fr079/reference.tum
    thresholds: {rmse: 0.05}
  csail:
    bag: ${PF_LOCALIZATION_DATA}/laser/csail/bag
    map: ${PF_LOCALIZATION_DATA}/laser/csail/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/csail/reference.tum
    thresholds: {rmse: 0.039}
  wean1:
    bag: ${PF_LOCALIZATION_DATA}/laser/wean1/bag
    map: ${PF_LOCALIZATION_DATA}/laser/wean1/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/wean1/reference.tum
    thresholds: {rmse: 0.15}
  wean2:
    bag: ${PF_LOCALIZATION_DATA}/laser/wean2/bag
    map: ${PF_LOCALIZATION_DATA}/laser/wean2/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/wean2/reference.tum
    thresholds: {rmse: 0.15}
  wean3:
    bag: ${PF_LOCALIZATION_DATA}/laser/wean3/bag
    map: ${PF_LOCALIZATION_DATA}/laser/wean3/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/wean3/reference.tum
    thresholds: {rmse: 0.2}
  uw_loop:
    bag: ${PF_LOCALIZATION_DATA}/laser/uw_loop/bag
    map: ${PF_LOCALIZATION_DATA}/laser/uw_loop/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/uw_loop/reference.tum
    thresholds: {rmse: 0.1}
  olin_old_map:
    bag: ${PF_LOCALIZATION_DATA}/laser/olin_old_map/bag
    map: ${PF_LOCALIZATION_DATA}/laser/olin_old_map/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/olin_old_map/reference.tum
    thresholds: {rmse: 0.03}
  f1tenth_mocap9:
    bag: ${PF_LOCALIZATION_DATA}/laser/f1tenth_mocap9/bag
    map: ${PF_LOCALIZATION_DATA}/laser/f1tenth_mocap9/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/laser/f1tenth_mocap9/reference.tum
    thresholds: {rmse: 0.015}
  plaza1:
    bag: ${PF_LOCALIZATION_DATA}/range/plaza1/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/plaza1/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/plaza1/reference.tum
    thresholds: {rmse: 0.4}
  labyrinth:
    bag: ${PF_LOCALIZATION_DATA}/range/labyrinth/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/labyrinth/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/labyrinth/reference.tum
    thresholds: {rmse: 0.06}
  mrclam6_robot1:
    bag: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot1/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot1/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot1/reference.tum
    thresholds: {rmse: 0.38}
  mrclam6_robot3:
    bag: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot3/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot3/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/mrclam6_robot3/reference.tum
    thresholds: {rmse: 0.38}
  smartloc_berlin:
    bag: ${PF_LOCALIZATION_DATA}/position/smartloc_berlin/bag
    datum: [52.505, 13.374, 76.004]
    reference: ${PF_LOCALIZATION_DATA}/position/smartloc_berlin/reference.tum
    thresholds: {rmse: 33}
  comma2k19:
    bag: ${PF_LOCALIZATION_DATA}/position/comma2k19/bag
    datum: [37.721, -122.472, 31.639]
    reference: ${PF_LOCALIZATION_DATA}/position/comma2k19/reference.tum
    thresholds: {rmse: 2.6}
  compiegne:
    bag: ${PF_LOCALIZATION_DATA}/position/compiegne/bag
    reference: ${PF_LOCALIZATION_DATA}/position/compiegne/reference.tum
    thresholds: {rmse: 2.2}
  skid_steer_laser:
    bag: ${PF_LOCALIZATION_DATA}/imu/skid_steer_laser/bag
    map: ${PF_LOCALIZATION_DATA}/imu/skid_steer_laser/map.yaml
    reference: ${PF_LOCALIZATION_DATA}/imu/skid_steer_laser/reference.tum
    thresholds: {rmse: 0.04}
  nclt_segway:
    bag: ${PF_LOCALIZATION_DATA}/imu/nclt_segway/bag
    datum: [42.2939048, -83.7083675, 272.809]
    reference: ${PF_LOCALIZATION_DATA}/imu/nclt_segway/reference.tum
    thresholds: {rmse: 7}
  hanyang_a1:
    bag: ${PF_LOCALIZATION_DATA}/range/hanyang_a1/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/hanyang_a1/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/hanyang_a1/reference.tum
    thresholds: {rmse: 0.7}
  isas_walk3:
    bag: ${PF_LOCALIZATION_DATA}/range/isas_walk3/bag
    beacons: ${PF_LOCALIZATION_DATA}/range/isas_walk3/beacons.yaml
    reference: ${PF_LOCALIZATION_DATA}/range/isas_walk3/reference.tum
    thresholds: {rmse: 0.12}
  nclt_campus:
    bag: ${PF_LOCALIZATION_DATA}/cloud/nclt_campus/bag
    map: ${PF_LOCALIZATION_DATA}/cloud/nclt_campus/map.pcd
    reference: ${PF_LOCALIZATION_DATA}/cloud/nclt_campus/reference.tum
    thresholds: {rmse: 0.07}
  kitti00:
    bag: ${PF_LOCALIZATION_DATA}/cloud/kitti00/bag
    map: ${PF_LOCALIZATION_DATA}/cloud/kitti00/map.pcd
    reference: ${PF_LOCALIZATION_DATA}/cloud/kitti00/reference.tum
    thresholds: {rmse: 0.065}
  husky_benches:
    bag: ${PF_LOCALIZATION_DATA}/cloud/husky_benches/bag
    map: ${PF_LOCALIZATION_DATA}/cloud/husky_benches/map.pcd
    reference: ${PF_LOCALIZATION_DATA}/cloud/husky_benches/reference.tum
    thresholds: {rmse: 0.1}
  woods:
    bag: ${PF_LOCALIZATION_DATA}/landmark/woods/bag
    landmarks: ${PF_LOCALIZATION_DATA}/landmark/woods/landmarks.yaml
    reference: ${PF_LOCALIZATION_DATA}/landmark/woods/reference.tum
    thresholds: {rmse: 0.027}
  woods_anonymous:
    bag: ${PF_LOCALIZATION_DATA}/landmark/woods_anonymous/bag
    landmarks: ${PF_LOCALIZATION_DATA}/landmark/woods_anonymous/landmarks.yaml
    reference: ${PF_LOCALIZATION_DATA}/landmark/woods_anonymous/reference.tum
    thresholds: {rmse: 0.027}
  byu_aruco:
    bag: ${PF_LOCALIZATION_DATA}/landmark/byu_aruco/bag
    landmarks: ${PF_LOCALIZATION_DATA}/landmark/byu_aruco/landmarks.yaml
    reference: ${PF_LOCALIZATION_DATA}/landmark/byu_aruco/reference.tum
    thresholds: {rmse: 0.075}
  mrclam6_robot1_bearing:
    bag: ${PF_LOCALIZATION_DATA}/landmark/mrclam6_robot1_bearing/bag
    landmarks: ${PF_LOCALIZATION_DATA}/landmark/mrclam6_robot1_bearing/landmarks.yaml
    reference: ${PF_LOCALIZATION_DATA}/landmark/mrclam6_robot1_bearing/reference.tum
    thresholds: {rmse: 0.12}
  victoria_park:
    bag: ${PF_LOCALIZATION_DATA}/landmark/victoria_park/bag
    landmarks: ${PF_LOCALIZATION_DATA}/landmark/victoria_park/landmarks.yaml
    reference: ${PF_LOCALIZATION_DATA}/landmark/victoria_park/reference.tum
    thresholds: {rmse: 0.1}
