"""Package metadata. It lives here because colcon cannot read a [project] table."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "pf_localization"


def list_share_files(directory):
    """Return the data_files entries that copy the tree under `directory` into share/."""
    return [
        (f"share/{NAME}/{path.parent}", [str(path)])
        for path in sorted(Path(directory).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    ]


setup(
    name=NAME,
    version="0.1.0",
    description=(
        "Particle-filter localization from odometry, laser scans, beacon ranges, GNSS "
        "and position fixes."
    ),
    maintainer="Pflocalization maintainers",
    maintainer_email="maintainers@users.noreply.pflocalization.example",
    license="Apache-2.0",
    keywords=["ROS 2", "localization", "particle filter", "AMCL", "Nav2"],
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["*.html", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *list_share_files("launch"),
        *list_share_files("config"),
    ],
    # ROS comes from the system installation: see package.xml.
    install_requires=[
        "click",
        "jinja2",
        "mcap",
        "numpy>=1.21",
        "Pillow",
        "pyproj",
        "PyYAML",
        "rosbags>=0.11.11",
        "scipy",
        "tqdm",
    ],
    extras_require={
        "cluster": ["dask[distributed]"],
        "pcd": ["pypcd4>=1.5.1"],  # for PCD maps; it has no apt package
        "plots": ["matplotlib"],  # for the demo and the benchmarks
        # colcon selects its test runner from this extra.
        "test": ["hypothesis", "matplotlib", "psutil", "pytest"],
    },
    entry_points={
        "console_scripts": [
            f"localization_node = {NAME}.node.main:main",
            f"pf-localization = {NAME}.offline.cli:main",
        ]
    },
)
