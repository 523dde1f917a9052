"""Build the message packages that have no wheel into the running virtual environment."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

INTERFACES_DIRECTORY = Path(__file__).resolve().parent / "interfaces"
PREFIX = Path(sys.prefix)


def patch_cmake_exports():
    """Remove the wheel build host's include paths from the installed CMake export files."""
    for path in PREFIX.glob("share/*/cmake/*Export.cmake"):
        text = path.read_text()
        if "/opt/python" in text:
            path.unlink()  # It may be a hard link into an installer's cache.
            path.write_text(re.sub(r';?/opt/python[^;"]*', "", text))


def run_cmake(*arguments):
    """Run the environment's CMake, and show its output only if it fails."""
    result = subprocess.run(
        [PREFIX / "bin/cmake", *arguments],
        env={**os.environ, "AMENT_PREFIX_PATH": str(PREFIX)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        sys.exit(
            f"{result.stdout}\nBuilding ROS messages failed. "
            "It needs make, a C and C++ compiler, and Python's headers (python3-dev)."
        )


def find_dependencies(package_directory):
    """Return the packages whose types the definitions in `package_directory` use."""
    text = "\n".join(path.read_text() for path in package_directory.glob("*/*"))
    return sorted(set(re.findall(r"^(\w+)/", text, re.MULTILINE)))


def build_package(package_directory):
    """Build and install the interface definitions in `package_directory`."""
    package = package_directory.name
    print(f"Building {package}", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source_directory, build_directory = (
            Path(temporary_directory, package),
            Path(temporary_directory, "build"),
        )
        shutil.copytree(package_directory, source_directory)
        shutil.copy(INTERFACES_DIRECTORY / "CMakeLists.txt", source_directory)
        manifest = (INTERFACES_DIRECTORY / "package.xml.in").read_text()
        (source_directory / "package.xml").write_text(manifest.replace("@PACKAGE@", package))
        options = {
            "PACKAGE": package,
            "DEPENDENCIES": ";".join(find_dependencies(package_directory)),
            "BUILD_TESTING": "OFF",
            "CMAKE_INSTALL_PREFIX": PREFIX,
            "CMAKE_PREFIX_PATH": PREFIX,
            "PYTHON_INSTALL_DIR": Path(sysconfig.get_path("platlib")).relative_to(PREFIX),
            "Python3_EXECUTABLE": sys.executable,
        }
        run_cmake(
            "-S",
            source_directory,
            "-B",
            build_directory,
            *(f"-D{key}={value}" for key, value in options.items()),
        )
        run_cmake("--build", build_directory, "--target", "install", f"-j{os.cpu_count() or 1}")


if __name__ == "__main__":
    patch_cmake_exports()
    # Alphabetical order builds geographic_msgs before robot_localization, which depends on it.
    for directory in sorted(INTERFACES_DIRECTORY.iterdir()):
        if directory.is_dir():
            build_package(directory)
