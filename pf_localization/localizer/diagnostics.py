"""The diagnostics snapshot: the state, missing inputs, faults and calibration."""

from pf_localization.localizer.estimator import Estimator
from pf_localization.localizer.global_localization import lacks_yaw
from pf_localization.localizer.measurement_queue import MeasurementQueue
from pf_localization.localizer.outputs import Diagnostics
from pf_localization.localizer.state_machine import Phase


def build_diagnostics(
    estimator: Estimator,
    queue: MeasurementQueue,
    input_warnings: list[str],
    *,
    is_preparing_map: bool,
) -> Diagnostics:
    tracker, sensors, frames = estimator.tracker, estimator.sensors.values(), queue.frames
    state = estimator.state_machine.phase.state
    received_types = estimator.sensors.keys() | map(type, queue.pending)
    missing = []
    if queue.source.latest is None or queue.lacks_odometry:
        missing.append(f"odometry (its topic, or TF from {frames.odom_frame!r})")
    requires_map = any(estimator.sensor_types[record].requires_map for record in received_types)
    if requires_map and not estimator.context.maps.lidar_maps:
        missing.append("the map to be prepared" if is_preparing_map else "a map")
    if frames.transforms.frame_names:
        missing += [f"TF from {pair[0]!r} to {pair[1]!r}" for pair in sorted(frames.missing_links)]
    if not (received_types or frames.missing_links):
        missing.append("a scan, position, range or fix")
    elif estimator.state_machine.phase in (Phase.COASTING, Phase.UNCONFIRMED) and not missing:
        missing.append("a scan, position, range or fix that fits")
    elif _lacks_heading(estimator):
        missing.append(
            "a heading (drive a few metres, publish an initial pose, or publish position fixes "
            "with a yaw)"
        )
    calibrations = estimator.motion.learned(), *(sensor.learned() for sensor in sensors)
    return Diagnostics(
        state=state,
        missing_inputs=missing,
        warnings=input_warnings + [warning for sensor in sensors for warning in sensor.warnings()],
        particle_count=tracker.particle_count if tracker else 0,
        effective_particles=tracker.effective_size if tracker else 0.0,
        update_count=estimator.update_count,
        topics=queue.statistics.get_diagnostics(),
        learned={name: value for values in calibrations for name, value in values.items()},
    )


def _lacks_heading(estimator: Estimator) -> bool:
    """Return whether fixes or ranges have seeded particles whose yaw is too uncertain to accept."""
    tracker = estimator.tracker
    return (
        tracker is not None
        and estimator.state_machine.phase in (Phase.CONVERGING, Phase.RECOVERING)
        and lacks_yaw(tracker)
        and not any(sensor.global_localizer for sensor in estimator.sensors.values())
    )
