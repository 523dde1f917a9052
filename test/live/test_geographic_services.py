"""robot_localization's conversion services of the real node, over DDS."""

import math

import pytest

pytest.importorskip("robot_localization.srv")

from geographic_msgs.msg import GeoPoint
from geometry_msgs.msg import Point
from live.harness import start_node_and_robot
from pyproj import Geod
from robot_localization import srv

from pf_localization.simulation.drive import Drive
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Gnss, Wheels

DATUM = 48.0, 11.0, 500.0


def create_point(azimuth_deg, distance_m):
    longitude, latitude, _ = Geod(ellps="WGS84").fwd(DATUM[1], DATUM[0], azimuth_deg, distance_m)
    return GeoPoint(latitude=latitude, longitude=longitude)


def call_from_ll(robot, ll_point):
    point = robot.call_service("/fromLL", srv.FromLL, ll_point=ll_point).map_point
    return point.x, point.y, point.z


def call_to_ll(robot, x, y):
    point = robot.call_service("/toLL", srv.ToLL, map_point=Point(x=x, y=y, z=1.0)).ll_point
    return point.latitude, point.longitude, point.altitude


def test_services_follow_the_configured_and_the_inferred_datum(monkeypatch):
    monkeypatch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")
    north = create_point(0, 100)
    with start_node_and_robot({}) as (_, robot):
        assert all(map(math.isnan, call_from_ll(robot, north) + call_to_ll(robot, 0.0, 0.0)))
        robot.wait_for_log("fromLL answers NaN: datum is not set")

        assert robot.set_parameter("datum", list(DATUM)).successful
        assert call_from_ll(robot, north) == pytest.approx((0, 100, 0), abs=0.01)
        assert robot.set_parameter("datum_heading", math.pi / 2).successful
        x, y, _ = call_from_ll(robot, north)
        assert (x, y) == pytest.approx((100, 0), abs=0.01)
        expected = north.latitude, north.longitude, 501
        assert call_to_ll(robot, x, y) == pytest.approx(expected, abs=1e-9)

        for latitude in 91.0, math.nan, -48.0:
            assert math.isnan(call_from_ll(robot, GeoPoint(latitude=latitude))[0])
        assert math.isnan(call_to_ll(robot, math.inf, 0.0)[0])
        robot.wait_for_log("latitude=91 and longitude=0 are not within")

        if hasattr(srv, "FromLLArray"):
            points = [create_point(90, 20), GeoPoint(latitude=91.0)]
            east, invalid = robot.call_service(
                "/fromLLArray", srv.FromLLArray, ll_points=points
            ).map_points
            assert (east.x, east.y) == pytest.approx((0, -20), abs=0.01)
            assert math.isnan(invalid.x)

        assert robot.set_parameter("datum", "").successful
        drive = Drive(Route.starting(0, 30).stand(2), Wheels(), Gnss(datum=DATUM, sigma=1e-3))
        robot.play_drive(drive, 2)
        robot.wait_for_log("datum is not set; inferred")
        assert call_from_ll(robot, north) == pytest.approx((70, 0, 0), abs=0.02)


def test_amcl_leaves_the_services_to_navsat_transform():
    with start_node_and_robot({"autostart_node": True}, "amcl") as (_, robot):

        def get_service_names():
            services = dict(robot.node.get_service_names_and_types_by_node("amcl", "/"))
            return services if "/request_nomotion_update" in services else None

        assert "/fromLL" not in robot.wait_until(get_service_names, "the node's services")
