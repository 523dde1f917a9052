"""Classification of occupancy probabilities in the distance field, map files and the report."""

from dataclasses import replace

import numpy as np
import pytest

from pf_localization.formats.map_file import read_map
from pf_localization.models.maps.distance_field import GridDistanceField
from pf_localization.models.maps.occupancy import select_thresholds
from pf_localization.models.records import FREE, OCCUPIED
from pf_localization.offline.recording import write_map
from pf_localization.offline.report.scene import Viewport, render_map
from pf_localization.simulation.worlds import office

OFFICE = office()


@pytest.mark.parametrize(
    ("values", "expected_classes"),
    [
        ([-128, -1, 0, 25, 26, 50, 64, 65, 100, 101], "??..???##?"),
        ([-1, 12, 50, 97], "?.?#"),
        ([-1, 0, 49, 50, 51, 64], "?.??##"),
        ([-1, 26, 49, 50, 64, 100], "?..??#"),
        ([-1, 0, 1], "?.#"),
        ([-1, 0], "?."),
        ([-1], "?"),
    ],
)
def test_cell_values_are_classified_by_threshold(values, expected_classes):
    cells = np.array(values, np.int8)
    thresholds = select_thresholds(cells)
    class_indices = thresholds.is_free(cells) + 2 * thresholds.is_occupied(cells)
    assert "".join("?.#"[index] for index in class_indices) == expected_classes


@pytest.mark.parametrize(
    ("free_limits", "occupied_limits"),
    [((0, 25), (65, 100)), ((12, 20), (70, 97)), ((30, 49), (51, 60)), ((0, 0), (1, 1))],
)
def test_probability_map_is_equivalent_to_the_trinary_map(tmp_path, free_limits, occupied_limits):
    random, cells = np.random.default_rng(0), OFFICE.cells.copy()
    for value, limits in ((FREE, free_limits), (OCCUPIED, occupied_limits)):
        mask = OFFICE.cells == value
        cells[mask] = random.integers(*limits, mask.sum(), endpoint=True)
    probability_map = replace(OFFICE, cells=cells.copy())
    layers, expected_layers = (
        GridDistanceField(source).subsample_layers(1) for source in (probability_map, OFFICE)
    )
    assert np.array_equal(layers, expected_layers)
    viewport = Viewport.from_points(np.array([[0, 20], [0, 14]]), 200, 150)
    assert render_map(probability_map, viewport) == render_map(OFFICE, viewport)
    write_map(tmp_path / "map.yaml", probability_map)
    assert read_map(tmp_path / "map.yaml").digest == OFFICE.digest
    assert np.array_equal(probability_map.cells, cells)  # The saved pose's digest hashes them.
