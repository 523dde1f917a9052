"""`replay` on a 3D map, through the command line."""

import weakref

import numpy as np
import pytest
from click.testing import CliRunner

from pf_localization.models.records import PointCloudMap
from pf_localization.offline.commands.replay import run_replay
from pf_localization.offline.compare import compare_filters
from pf_localization.offline.job import ReplayJob
from pf_localization.offline.recording import record
from pf_localization.simulation.cloud_sensors import SpinningLidar
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.ground import follow_ground
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels
from pf_localization.simulation.worlds_3d import create_garage, create_tunnel


def test_results_are_6_dof_from_the_upper_floor_down_the_ramp(tmp_path, monkeypatch):
    pytest.importorskip("pypcd4")
    monkeypatch.chdir(tmp_path)
    world, route = create_garage(), Route.starting(30, 2, np.pi, speed=2).through((22, 2))
    route = follow_ground(route, world, start_heights=(3.0,))
    record(Drive(route, Wheels(rate=5), SpinningLidar(world, rate=5, column_count=90)), tmp_path)
    arguments = "bag --out out --map map.pcd --reference reference.tum --start-at-reference"
    result = CliRunner().invoke(run_replay, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    row = np.genfromtxt("out/estimates.csv", delimiter=",", names=True)[-1]
    expected = route.get_elevation(route.duration - 0.2)
    assert row.dtype.names[-4:] == ("quality", "z", "roll", "pitch")
    assert row["z"] == pytest.approx(expected.z, abs=0.1)
    assert (row["roll"], row["pitch"]) == pytest.approx((0, np.arctan(0.15)), abs=0.02)
    estimated, reference = np.loadtxt("out/trajectory.tum")[-1], np.loadtxt("reference.tum")
    expected_row = reference[np.abs(reference[:, 0] - estimated[0]).argmin()]
    assert estimated[1:4] == pytest.approx(expected_row[1:4], abs=0.1)
    assert abs(estimated[4:] @ expected_row[4:]) > np.cos(0.02 / 2)


@pytest.fixture
def job(tmp_path):
    pytest.importorskip("pypcd4")
    lidar = SpinningLidar(create_tunnel(5), rate=5, column_count=20)
    record(Drive(Route.starting(2, 0).move(0.3), Wheels(rate=5), lidar), tmp_path)
    return ReplayJob(tmp_path / "bag", tmp_path / "map.pcd", initial_pose=(2, 0, 0))


def test_the_map_file_is_released_once_it_is_consumed(job):
    with job.open() as open_job:
        records = open_job.stream.read_records()
        reference = weakref.ref(next(r for r in records if isinstance(r, PointCloudMap)))
        assert reference() is None


def test_compare_gives_clouds_to_the_particle_filters_only(job):
    results = {result.name: result for result in compare_filters(job)}
    assert results["bootstrap"].update_count > 0
    assert results["Kalman"].update_count == 0
    assert results["Kalman"].notes == ["cannot take /points: point clouds need particles"]
