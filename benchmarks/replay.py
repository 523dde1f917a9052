"""Measure the scaling and the real-time factor of the complete `pf-localization replay` command.

    python benchmarks/replay.py [--data DIRECTORY]

A simulated bag ten times as long may take at most 11 times the time and 1.5 times the memory.
With the recordings in DIRECTORY, the real-time factor must be at least 500 for `intel`, and 200,
excluding start-up, for the range and position recordings. Times are CPU seconds. The exit code is
1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

COMMAND = [sys.executable, "-c", "from pf_localization.offline.cli import main; main()"]
SHORT_DURATION_S, LONG_DURATION_S = 600, 6000
STARTUP_DURATION_S = 2  # The replay time of a bag this short is the start-up time.


def measure_command(*arguments: object) -> tuple[float, float]:
    """Run `pf-localization` with `arguments`. Return its CPU time (s) and peak memory (MB)."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure_replay(
    directory: Path, output_directory: Path, *arguments: object
) -> tuple[float, float]:
    for name in ("map", "beacons"):
        if (path := directory / f"{name}.yaml").exists():
            arguments += f"--{name}", path
    return measure_command("replay", directory / "bag", "--out", output_directory, *arguments)


def measure_simulated_replay(
    scenario: str, duration_s: int, work_directory: Path
) -> tuple[float, float]:
    directory = work_directory / f"{scenario}{duration_s}"
    measure_command("simulate", scenario, "--out", directory, "--duration", duration_s)
    return measure_replay(directory, work_directory / "out")


def check_scaling(scenario: str, work_directory: Path) -> bool:
    startup_s, _ = measure_simulated_replay(scenario, STARTUP_DURATION_S, work_directory)
    short_cpu_s, short_mb = measure_simulated_replay(scenario, SHORT_DURATION_S, work_directory)
    long_cpu_s, long_mb = measure_simulated_replay(scenario, LONG_DURATION_S, work_directory)
    net_time_ratio = (long_cpu_s - startup_s) / (short_cpu_s - startup_s)
    memory_ratio = long_mb / short_mb
    print(
        f"{scenario}: {SHORT_DURATION_S} s in {short_cpu_s:.1f} s and {short_mb:.0f} MB, "
        f"{LONG_DURATION_S} s in {long_cpu_s:.1f} s and {long_mb:.0f} MB: "
        f"{long_cpu_s / short_cpu_s:.1f}x the time ({net_time_ratio:.1f}x without "
        f"{startup_s:.1f} s of start-up), {memory_ratio:.2f}x the memory"
    )
    return long_cpu_s / short_cpu_s <= 11 and memory_ratio <= 1.5


def check_real_time_factor(directory: Path, startup_s: float, work_directory: Path) -> bool:
    metadata = yaml.safe_load((directory / "sequence.yaml").read_text())
    arguments = [
        "--initial-pose",
        *metadata["initial_pose"],
        "--reference",
        directory / "reference.tum",
    ]
    arguments += ["--datum", *metadata["datum"]] if "datum" in metadata else []
    cpu_s, memory_mb = measure_replay(directory, work_directory / "out", *arguments)
    duration_s = metadata["duration"]
    print(
        f"{directory.name}: {cpu_s:.2f} s, {memory_mb:.0f} MB, {duration_s / cpu_s:.0f}x real time"
    )
    if metadata["kind"] == "laser":
        return directory.name != "intel" or cpu_s < duration_s / 500
    return cpu_s - startup_s < duration_s / 200


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("PF_LOCALIZATION_DATA"))
    data_directory = parser.parse_args().data
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        print(f"--help: {(cpu_s := measure_command('--help')[0]):.2f} s")
        targets_met = {"--help": cpu_s < 0.3}
        targets_met |= {
            scenario: check_scaling(scenario, work_directory) for scenario in ("laser", "beacons")
        }
        startup_s, _ = measure_simulated_replay("gnss", STARTUP_DURATION_S, work_directory)
        print(f"start-up with GNSS: {startup_s:.2f} s")
        for path in sorted(data_directory.glob("*/*/sequence.yaml")) if data_directory else ():
            targets_met[path.parent.name] = check_real_time_factor(
                path.parent, startup_s, work_directory
            )
    missed_targets = [name for name, is_met in targets_met.items() if not is_met]
    print(f"Missed: {', '.join(missed_targets)}" if missed_targets else "All targets met")
    return bool(missed_targets)


if __name__ == "__main__":
    sys.exit(main())
