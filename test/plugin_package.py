"""Install example_sensors.py as a distribution in a temporary directory."""

import os
import shutil
from pathlib import Path

MARKER, COMPASS = "marker=acme_sensors.models:Marker", "compass=acme_sensors.models:Compass"


def install_package(directory, monkeypatch, entry_points=(), **modules):
    """Put the package `acme_sensors` on the PYTHONPATH of subprocesses, and return its directory.

    `entry_points` are NAME=MODULE:CLASS strings. `modules` maps further module names to source.
    """
    package, metadata = directory / "site/acme_sensors", directory / "site/acme-1.0.dist-info"
    package.mkdir(parents=True)
    metadata.mkdir()
    shutil.copy(Path(__file__).with_name("example_sensors.py"), package / "models.py")
    for name, source in {"__init__": "", **modules}.items():
        (package / f"{name}.py").write_text(source)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    lines = "[pf_localization.sensors]", *(entry.replace("=", " = ") for entry in entry_points)
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    return package
