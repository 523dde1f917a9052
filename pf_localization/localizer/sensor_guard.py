"""Validating proxies for a user's sensor, which turn its faults into dropped messages."""

import logging
import math
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pf_localization.errors import InputError, UnusableError
from pf_localization.models.consistency import Consistency
from pf_localization.models.context import Context, UpdateContext
from pf_localization.models.geometry import Covariance, Pose, PoseEstimate, compose_poses
from pf_localization.models.records import Measurement, Record
from pf_localization.models.sensor import Hypotheses, Observation, Sensor
from pf_localization.smc.particles import Particles, States, Values
from pf_localization.smc.random import Random
from pf_localization.smc.validation import ValidatedModel, make_read_only, validate_result

logger = logging.getLogger("pf_localization")

_LIBRARY_PACKAGES = {*sys.stdlib_module_names, "pf_localization", "numpy"} - {"__main__"}


def describe_exception(error: BaseException, function: object = None) -> str:
    """Return one line with the type and text of `error`, and its file and line in the user's code.

    That is the innermost frame of the first user package in the traceback. For an error in a
    result there is none, and it is the first line of `function`, which returned the result.
    """
    code, package = getattr(function, "__code__", None), ""
    location = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        frame_package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame_package not in _LIBRARY_PACKAGES and package in ("", frame_package):
            package, location = frame_package, f" ({frame.f_code.co_filename}:{line})"
    prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return prefix + " ".join(str(error).split()) + location


def guard_sensor(sensor_type: type[Sensor[Any]], name: str = "") -> type["GuardedSensor"]:
    """Return the proxy class of `sensor_type`. `name` identifies it in messages."""
    if issubclass(sensor_type, GuardedSensor):
        return sensor_type
    keys = "measurement_type", "settings_type", "message_types", "requires_map", "requires_heading"
    members = {key: getattr(sensor_type, key) for key in keys}
    return type(name or sensor_type.__name__, (GuardedSensor,), members | {"model": sensor_type})


class GuardedSensor(Sensor[Any]):
    """Runs the sensor class `model`. A method that has no message to drop fails with a warning."""

    model: ClassVar[Any]

    def __init__(self, context: Context) -> None:
        self.deferred_error: UnusableError | None = None
        self._sensor: Any = None
        self._warnings: dict[str, str] = {}  # by method name
        self._failing_methods: set[str] = set()  # whose latest call has failed
        self.configure(context)

    @classmethod
    @contextmanager
    def guard_method(cls, owner: object, method_name: str) -> Iterator[Any]:
        """Yield a method of `owner`. An exception in the block becomes an `UnusableError`."""
        method = getattr(owner, method_name, None)
        try:
            yield method
        except UnusableError:
            raise
        except (Exception, SystemExit) as error:
            detail = f"{cls.__name__}.{method_name}: {describe_exception(error, method)}"
            raise UnusableError("plugin error", detail) from error

    @classmethod
    def convert_message(cls, topic: str, message: Any, receive_time_ns: int) -> list[Record]:
        with cls.guard_method(cls.model, "convert_message") as convert_message:
            records = convert_message(topic, message, receive_time_ns)
            if not isinstance(records, list | tuple) or not all(
                type(record) is cls.measurement_type
                and (type(record.stamp), record.topic) == (int, topic)
                and isinstance(record.sensor_frame, str)
                for record in records
            ):
                raise InputError(
                    f"expected a list of {cls.measurement_type.__name__}, each with an int stamp, "
                    f"the topic {topic!r} and a str sensor_frame; got {records!r:.200}"
                )
            return list(records)

    def configure(self, context: Context) -> None:
        """Construct the model if that has not succeeded yet. New settings may fix its failure."""
        self.context = context
        if self._sensor is not None:
            self.call_with_warning(self._sensor, "configure", context)
            return
        try:
            with self.guard_method(self.model, "__init__"):
                sensor = self.model(context)
                self.resolution = float(sensor.resolution)
                self.global_localizer = sensor.global_localizer and SimpleNamespace(
                    propose_hypotheses=partial(self._run_search, "propose_hypotheses"),
                    refine_hypotheses=partial(self._run_search, "refine_hypotheses"),
                )
                self._sensor = sensor
        except UnusableError as error:
            self._constructor_error = error

    def observe(self, measurement: Measurement, update: UpdateContext, /) -> Observation | None:
        self.deferred_error = None
        if self._sensor is None:
            raise self._constructor_error.with_traceback(None)
        with self.guard_method(self._sensor, "observe") as observe:
            observation = observe(measurement, update)
            return None if observation is None else _GuardedObservation(self, observation)

    def reset_tracking(self) -> None:
        self.call_with_warning(self._sensor, "reset_tracking")

    def request_update(self) -> None:
        self.call_with_warning(self._sensor, "request_update")

    def learned(self) -> dict[str, float]:
        return self.call_with_warning(self._sensor, "learned", parse=_parse_calibration) or {}

    def warnings(self) -> list[str]:
        """A method's failure is returned at least once, and ends when the method has succeeded."""
        warnings = [*self.get_model_warnings(), *self._warnings.values()]
        for method_name in sorted(self._warnings.keys() - self._failing_methods):
            logger.info("resolved: %s", self._warnings.pop(method_name))
        return warnings

    def get_model_warnings(self) -> list[str]:
        return self.call_with_warning(self._sensor, "warnings", parse=_parse_warnings) or []

    def call_with_warning(
        self, owner: object, method_name: str, *arguments: object, parse: Any = type
    ) -> Any:
        """Return `parse` of a method's result, or None if it fails. A new failure is logged."""
        self._failing_methods.discard(method_name)
        try:
            with self.guard_method(owner, method_name) as method:
                return None if owner is None else parse(method(*arguments))
        except UnusableError as error:
            if method_name not in self._warnings:
                logger.warning("%s", error)
            self._warnings[method_name] = str(error)
            self._failing_methods.add(method_name)
            return None

    def _run_search(self, method_name: str, observation: Any, argument: object) -> Hypotheses:
        with self.guard_method(self._sensor.global_localizer, method_name) as search:
            result = Hypotheses(*search(observation.model, argument))
            poses, costs = np.asarray(result[0]), np.asarray(result[1])
            indices = np.asarray(result[2])
            validate_result(np.vstack([poses, costs]), (4, max(len(costs), 1)), "it")
            return Hypotheses(poses, costs, indices, float(result.cost_noise))


class _GuardedObservation(Observation):
    """Runs the observation `model` on read-only views or copies of the particles.

    An exception from a likelihood would interrupt the filter between prediction and update, so it
    is stored in the sensor's `deferred_error`, and the result leaves the weights unchanged.
    """

    def __init__(self, sensor: GuardedSensor, model: Any) -> None:
        if not isinstance(model, Observation):
            raise InputError(f"expected an Observation or None, got {model!r:.200}")
        self.model, self.name, self._guard = model, type(model).__name__, sensor.guard_method
        self._sensor, self._has_failed, self._terms = sensor, False, None
        self.peak_log_likelihood = float(model.peak_log_likelihood)
        self.particle_count = max(int(model.particle_count or 0), 0)
        self.odometry_prior_weight = float(model.odometry_prior_weight)
        self.calibrates_odometry = bool(model.calibrates_odometry)
        self.is_gaussian = bool(getattr(model, "is_gaussian", False))
        kernel, slip_model = model.resampling_kernel, model.slip_model
        self.resampling_kernel = _GuardedTransition(sensor, kernel) if kernel else None
        self.slip_model = _GuardedTransition(sensor, slip_model) if slip_model else None
        if hasattr(model, "residuals"):
            self.residuals = partial(self._evaluate_method, "residuals", (None,), 0.0)

    def log_likelihood(self, states: States) -> Values:
        """After a failure every state has the peak value, so that no hypothesis is rejected."""
        return self._evaluate_method("log_likelihood", (), self.peak_log_likelihood, states)

    def evaluate_terms(self, states: States) -> tuple[Values, Any]:
        """After a failure every particle has −inf, for which the filter undoes its look-ahead."""
        name = "evaluate_terms" if hasattr(self.model, "evaluate_terms") else "log_likelihood"
        return self._evaluate_method(name, (), -math.inf, states), self._terms

    def refine_estimate(self, estimate: PoseEstimate) -> PoseEstimate:
        with self._guard(self.model, "refine_estimate") as refine_estimate:
            refined = refine_estimate(estimate)
            if refined == estimate:
                return estimate
            values = list(map(float, (*refined.pose, *refined.covariance)))
            validate_result(values, (9,), "it")
            return PoseEstimate(Pose(*values[:3]), Covariance(*values[3:]))

    def get_pose_offsets(self, posterior: Particles) -> States | None:
        with self._guard(self.model, "get_pose_offsets") as get_pose_offsets:
            offsets = get_pose_offsets(posterior.copy())
            return None if offsets is None else validate_result(offsets, (3, len(posterior)), "it")

    def update_calibration(self, posterior: Particles) -> None:
        with self._guard(self.model, "update_calibration") as update_calibration:
            update_calibration(updated := posterior.copy())
            posterior.states[3:] = validate_result(updated.states, posterior.states.shape, "it")[3:]

    def test_consistency(self, posterior: Particles) -> Consistency:
        if type(self.model).test_consistency is Observation.test_consistency:
            return super().test_consistency(posterior)  # over the validated likelihood
        with self._guard(self.model, "test_consistency") as test_consistency:
            result = test_consistency(posterior.copy())
            if (
                not isinstance(result, Consistency)
                or not 0 <= (result.fit or 0) < math.inf
                or math.isnan(result.log_likelihood_ratio)
            ):
                raise InputError(f"expected a Consistency without NaN, got {result!r:.200}")
            fit = None if result.fit is None else float(result.fit)
            return result._replace(fit=fit, confirms_position=bool(result.confirms_position))

    def seed(self, count: int, random: Random) -> NDArray[np.float64] | None:
        with self._guard(self.model, "seed") as seed:
            if (poses := seed(count, random)) is None:
                return None
            validate_result(poses, (3, count), "it")
            return np.asarray(poses, np.float64)  # float32 cannot resolve UTM coordinates

    def _evaluate_method(
        self, method_name: str, row_shape: tuple[None, ...], fallback: float, states: States
    ) -> NDArray[np.float32]:
        """Return the method's validated result (*row_shape, particles), or else `fallback`."""
        count = states.shape[1]
        if not self._has_failed:
            try:
                with self._guard(self.model, method_name) as method:
                    result = method(make_read_only(states))
                    if method_name == "evaluate_terms":
                        result, self._terms = result
                    return validate_result(result, (*row_shape, count), "it", is_log=not row_shape)
            except UnusableError as error:
                self._has_failed, self._sensor.deferred_error = True, error
        return np.full((1, count) if row_shape else count, fallback, np.float32)


class _GuardedTransition:
    """Runs a resampling kernel or a slip model. If it fails, the particles move without noise."""

    def __init__(self, sensor: GuardedSensor, model: object) -> None:
        self._call = partial(sensor.call_with_warning, ValidatedModel(model, "move"))
        self._increment = Pose()

    def set_increment(self, increment: Pose, noise: tuple[float, float, float]) -> None:
        self._increment = increment
        self._call("set_increment", increment, noise)

    def move(self, states: States, random: Random) -> None:
        if self._call("move", states, random) is None:
            states[:3] = compose_poses(states[:3].astype(np.float64), self._increment)


def _parse_calibration(values: Any) -> dict[str, float]:
    calibration = {str(name): float(value) for name, value in values.items()}
    if not all(map(math.isfinite, calibration.values())):
        raise InputError(f"expected finite values, got {calibration}")
    return calibration


def _parse_warnings(warnings: object) -> list[str]:
    if not isinstance(warnings, list | tuple):
        raise InputError(f"expected a list of strings, got {warnings!r:.200}")
    return list(map(str, warnings))
