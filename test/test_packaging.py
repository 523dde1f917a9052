"""Packaging requirements of colcon and rosdep, checked without running them."""

import importlib.metadata
import re
import subprocess
import sys
import xml.etree.ElementTree as ET
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MANIFEST = ET.parse(ROOT / "package.xml").getroot()


def test_manifest_version_matches_installed_version():
    assert MANIFEST.findtext("version") == importlib.metadata.version("pf_localization")


def test_manifest_declares_every_imported_message_package():
    source = "\n".join(path.read_text() for path in ROOT.glob("pf_localization/**/*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (\w+)\.(?:msg|srv)\b", source, re.MULTILINE))
    declared = {element.text for element in MANIFEST if element.tag.endswith("depend")}
    assert imported
    assert imported <= declared


def test_manifest_has_no_pip_key():
    """rosdep installs pip keys system-wide, which Ubuntu 24.04 and later refuse (PEP 668)."""
    keys = {element.text for element in MANIFEST if element.tag.endswith("depend")}
    assert [key for key in keys if key.endswith("-pip") or "mcap" in key] == []


def test_node_imports_without_pip_only_packages():
    pytest.importorskip("rclpy")
    script = (
        "import sys; sys.modules.update(rosbags=None, mcap=None); "
        "import pf_localization.node.lifecycle, pf_localization.formats.parameter_file"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_test_files_have_unique_names():
    """launch_testing imports test files by base name, so a duplicate aborts `colcon test`."""
    names = Counter(path.name for path in ROOT.glob("test/**/test_*.py"))
    assert [name for name, count in names.items() if count > 1] == []


def test_missing_dependency_is_named_without_a_traceback(tmp_path):
    """An installation by rosdep has no rosbags."""
    program = (
        "import sys; sys.modules['rosbags'] = None; "
        "from pf_localization.offline.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "replay", tmp_path, "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: the Python module rosbags")
