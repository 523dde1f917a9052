"""Diagnostics and memory use during the preparation of a large map."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pf_localization.localizer import Localizer
from pf_localization.models.geometry import Pose
from pf_localization.models.records import FREE, OCCUPIED, OccupancyMap
from pf_localization.simulation import worlds
from pf_localization.simulation.drive import Drive
from pf_localization.simulation.laser import Laser
from pf_localization.simulation.routes import Route
from pf_localization.simulation.sensors import Wheels


def test_scans_during_map_preparation_are_dropped_as_map_not_ready():
    drive = Drive(Route.starting(2, 7).stand(1), Wheels(), Laser(worlds.office()))
    release_event = threading.Event()
    with ThreadPoolExecutor(1) as thread_pool:
        thread_pool.submit(release_event.wait, 60)
        localizer = Localizer(executor=thread_pool)
        for record in drive.map, *drive:
            localizer.feed(record)
        diagnostics = localizer.get_diagnostics()
        release_event.set()
    assert list(diagnostics.topics["scan"].dropped) == ["map not ready"]
    assert diagnostics.missing_inputs == ["the map to be prepared"]


def test_map_preparation_memory_per_cell_is_bounded():
    cells = np.full((3000, 3000), FREE, np.int8)
    cells[:500:100, :500] = OCCUPIED
    localizer = Localizer()
    tracemalloc.start()
    localizer.feed(OccupancyMap(cells, 0.05, Pose()))
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert localizer.map is not None
    assert retained_bytes / cells.size < 2.5
    assert peak_bytes / cells.size < 6
