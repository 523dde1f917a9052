"""The scenarios that `pf-localization simulate` can record."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pf_localization.models.geometry import Pose
from pf_localization.simulation import landmark_scenarios, worlds, worlds_3d
from pf_localization.simulation.cloud_sensors import DepthCamera, SpinningLidar
from pf_localization.simulation.detector import Detector
from pf_localization.simulation.drive import Drive, create_textbook_drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.inertial import Compass, InertialSensor
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route, Waypoint
from pf_localization.simulation.sensors import Fixes, Gnss, Radio, Wheels, mount

WHEELS = Wheels(rate=10, scale=1.03, drift=0.015)
ANCHORS = {
    "door": (0.5, 7.0, 2.4),
    "kitchen": (8.0, 0.5, 2.0),
    "stairs": (21.5, 3.0, 2.6),
    "window": (15.0, 13.5, 2.2),
}
LASER_MOUNT = mount(0.2, 0, 0.3)
GNSS = Gnss(mount=mount(-0.3, 0, 1.2), bias=0.7)
IMU = InertialSensor(mount=mount(0.1, 0, 0.2), gyro_bias=(0.002, -0.003, 0.01), gyro_scale=1.01)
FIELD_LAP = (0, 0), (60, 0), (60, 15), (20, 15), (20, 30), (0, 30)


class Scenario(NamedTuple):
    """`create_drive` takes the duration (s) and the seed. `replay` needs `replay_arguments`."""

    create_drive: Callable[[float, int], Drive]
    duration_s: float = 60.0
    replay_arguments: tuple[str, ...] = ()
    max_duration_s: int = 7 * 86_400


def _create_office_route(duration_s: float) -> Route:
    return Route.around(worlds.OFFICE_LAP, duration_s, speed=1.0)


def _create_position_drive(duration_s: float, seed: int) -> Drive:
    return Drive(_create_office_route(duration_s), WHEELS, Fixes(), seed=seed)


def _create_beacons_drive(duration_s: float, seed: int) -> Drive:
    return Drive(
        _create_office_route(duration_s), WHEELS, Radio(ANCHORS, scale=1.02, bias=0.1), seed=seed
    )


def _create_laser_drive(duration_s: float, seed: int) -> Drive:
    return Drive(
        _create_office_route(duration_s),
        WHEELS,
        Laser(worlds.office(), mount=LASER_MOUNT),
        seed=seed,
    )


def _create_kidnap_drive(duration_s: float, seed: int) -> Drive:
    """Create the laser scenario with a kidnap to the north-east room at half of `duration_s`."""
    lap = *worlds.OFFICE_LAP[-2:], *worlds.OFFICE_LAP[1:-2]
    route = _create_office_route(duration_s / 2).kidnap(18, 11.5, math.pi).loop(lap, duration_s / 2)
    return Drive(route, WHEELS, Laser(worlds.office(), mount=LASER_MOUNT), seed=seed)


def _create_gnss_drive(duration_s: float, seed: int) -> Drive:
    return Drive(Route.around(FIELD_LAP, duration_s, speed=2.0), WHEELS, GNSS, seed=seed)


def _create_fused_drive(duration_s: float, seed: int) -> Drive:
    """Create a yard and hall drive: GNSS outdoors, beacons at the door, fixes at a dock."""
    return Drive(
        Route.around(worlds.YARD_LAP, duration_s, speed=1.2),
        WHEELS,
        Laser(worlds.yard(), mount=LASER_MOUNT),
        Gnss(mount=GNSS.mount, bias=GNSS.bias, active=lambda _, pose: pose.x < 39),
        Radio({"gate": (32.0, 10.0, 2.5), "door": (40.0, 17.0, 2.5)}, reach=15),
        Fixes(sigma=0.05, active=lambda _, pose: math.dist(pose[:2], (55, 15)) < 3),
        seed=seed,
    )


def _create_skid_steer_drive(duration_s: float, seed: int) -> Drive:
    """Create the laser scenario with an IMU, and wheels that report 1.9 times each rotation."""
    return Drive(
        _create_office_route(duration_s),
        replace(WHEELS, yaw_scale=1.9),
        Laser(worlds.office(), mount=LASER_MOUNT),
        IMU,
        seed=seed,
    )


def _create_pitching_drive(duration_s: float, seed: int) -> Drive:
    """Create the laser scenario with an IMU, on a base that rolls by 3° and pitches by 7°."""
    route = _create_office_route(duration_s).tilt(
        lambda time: (0.05 * math.sin(1.3 * time), 0.12 * math.sin(2 * time))
    )
    laser = Laser(worlds.office(), mount=LASER_MOUNT)
    return Drive(route, WHEELS, laser, replace(IMU, has_orientation=True), seed=seed)


def _create_rtk_drive(duration_s: float, seed: int) -> Drive:
    """Create a drive with RTK fixes, a dual antenna and an IMU, which starts parked for 5 s."""
    route = Route.starting(0, 0, 2.0, speed=2.0).stand(5)
    return Drive(
        route.loop([*FIELD_LAP[1:], FIELD_LAP[0]], duration_s).until(duration_s),
        WHEELS,
        Gnss(mount=GNSS.mount, sigma=0.02),
        Compass(rate=5, offset=0.02, sigma=0.005),
        IMU,
        seed=seed,
    )


def _create_laser_only_drive(duration_s: float, seed: int) -> Drive:
    laser = Laser(worlds.office(), mount=LASER_MOUNT, rate=10)
    return Drive(_create_office_route(duration_s), laser, seed=seed)


def _create_tag_drive(duration_s: float, seed: int) -> Drive:
    return Drive(_create_office_route(duration_s), Radio(ANCHORS, rate=40), seed=seed)


def _create_cloud_drive(duration_s: float, seed: int) -> Drive:
    lidar = SpinningLidar(worlds_3d.extrude_map(worlds.office()))
    return Drive(_create_office_route(duration_s), WHEELS, lidar, seed=seed)


def _create_depth_camera_drive(duration_s: float, seed: int) -> Drive:
    camera = DepthCamera(worlds_3d.extrude_map(worlds.office()))
    return Drive(_create_office_route(duration_s), WHEELS, camera, seed=seed)


def _create_garage_drive(duration_s: float, seed: int) -> Drive:
    world = worlds_3d.create_garage()
    route = follow_ground(Route.around(worlds_3d.GARAGE_LAP, duration_s, speed=2.0), world)
    return Drive(route, WHEELS, SpinningLidar(world), IMU, seed=seed)


def _create_tunnel_drive(duration_s: float, seed: int) -> Drive:
    route = Route.around(worlds_3d.TUNNEL_LAP, duration_s, speed=2.0)
    return Drive(route, WHEELS, SpinningLidar(worlds_3d.create_tunnel()), seed=seed)


def _create_planar_drive(duration_s: float, seed: int) -> Drive:
    return create_textbook_drive(math.ceil(10 * duration_s), seed, rate=10)


def _create_fork_drive(duration_s: float, seed: int) -> Drive:
    """Create a drive along one of three lanes, with a prior that covers all three.

    A detector covers the middle lane and reports no detection, so the posterior becomes bimodal.
    The right lane's wall ends first, and further non-detections eliminate that mode. Finally the
    robot is detected.
    """
    hall = worlds.floor(36, 16, [(8, 6.8, 11, 0.2), (8, 9, 16, 0.2)])
    route = Route((Waypoint(0.0, Pose(2, 10.2, 0), Pose(2, 8, 0)),), speed=1.0)
    route = route.loop([(33, 10.2), (2, 10.2)], duration_s)
    return Drive(
        route, Wheels(rate=10, noise=0.01), Detector(hall, (20, 8), max_range=13), seed=seed
    )


FORK_SETTINGS = {
    "detector_places": [20, 8],
    "detector_reach": 13,
    "initial_spread": 1.5,
    "initial_yaw_spread": 0.01,
    "drift_noise": 0.005,
}
_FORK_ARGUMENTS = tuple(
    argument for name, value in FORK_SETTINGS.items() for argument in ("--set", f"{name}={value}")
)
_DATUM_ARGUMENTS = ("--datum", *(f"{value:g}" for value in GNSS.datum))
SCENARIOS = {
    "position": Scenario(_create_position_drive),
    "beacons": Scenario(_create_beacons_drive),
    "gnss": Scenario(_create_gnss_drive, 120, _DATUM_ARGUMENTS),
    "laser": Scenario(_create_laser_drive),
    "kidnap": Scenario(_create_kidnap_drive),
    "fused": Scenario(_create_fused_drive, 120, _DATUM_ARGUMENTS),
    "skid_steer": Scenario(_create_skid_steer_drive),
    "pitching": Scenario(_create_pitching_drive),
    "rtk": Scenario(_create_rtk_drive, 60, _DATUM_ARGUMENTS),
    "laser_only": Scenario(_create_laser_only_drive),
    "tag": Scenario(_create_tag_drive),
    "cloud": Scenario(_create_cloud_drive),
    "depth_camera": Scenario(_create_depth_camera_drive),
    "garage": Scenario(_create_garage_drive, max_duration_s=3600),  # its ground is in memory
    "tunnel": Scenario(_create_tunnel_drive),
    "apriltags": Scenario(partial(landmark_scenarios.create_apriltag_drive, WHEELS)),
    "aisles": Scenario(partial(landmark_scenarios.create_aisles_drive, WHEELS)),
    "docking": Scenario(partial(landmark_scenarios.create_docking_drive, WHEELS), 25),
    "poles": Scenario(partial(landmark_scenarios.create_poles_drive, WHEELS)),
    "bearings": Scenario(
        partial(landmark_scenarios.create_bearings_drive, WHEELS),
        replay_arguments=("--set", "landmark_bearing_only=true"),
    ),
    "reflectors": Scenario(
        partial(landmark_scenarios.create_reflectors_drive, WHEELS),
        replay_arguments=(
            "--set",
            "reflector_min_intensity=400",
            "--set",
            "reflector_diameter=0.08",
        ),
    ),
    "fork": Scenario(_create_fork_drive, 30, _FORK_ARGUMENTS),
    "planar": Scenario(
        _create_planar_drive,
        replay_arguments=("--set", "robot_model_type=planar", "--set", "initial_spread=5"),
    ),
}
