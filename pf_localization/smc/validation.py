"""Validation of the results of user-defined models, with errors that name the faulty method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pf_localization.errors import InputError
from pf_localization.smc.particles import States, Values
from pf_localization.smc.protocols import get_model_name
from pf_localization.smc.random import Random


def validate_result(
    result: ArrayLike, shape: tuple[int | None, ...], source: str, *, is_log: bool = False
) -> NDArray[np.float32]:
    """Return `result` as a float32 array, or raise an `InputError` that names `source`.

    `result` must have `shape`, in which None matches any length. Its values must be finite or,
    with `is_log`, -inf.
    """
    expected_shape = str(shape).replace("None", "rows")
    if result is None:
        raise InputError(f"{source} returned None; expected an array of shape {expected_shape}")
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(result, np.float32)
    except (TypeError, ValueError):
        raise InputError(
            f"{source} returned a {type(result).__name__} that is not a numeric array; "
            f"expected shape {expected_shape}"
        ) from None
    if array.ndim == 1 and shape[:-1] in ((None,), (1,)):
        array = array[None]
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for actual, expected in zip(array.shape, shape, strict=True)
    ):
        raise InputError(
            f"{source} returned shape {np.shape(result)}; expected {expected_shape}, "
            "one column per particle"
        )
    is_valid = array < np.inf if is_log else np.isfinite(array)
    if not is_valid.all():
        remedy = "use -inf for zero likelihood" if is_log else "every value must be finite"
        raise InputError(
            f"{source} returned NaN or infinity in {np.count_nonzero(~is_valid)} of "
            f"{is_valid.size} values; {remedy}"
        )
    return array


class ValidatedModel:
    """A validating proxy for a transition or a likelihood. It forwards the optional members."""

    def __init__(self, model: object, required_method: str) -> None:
        self._model: Any = model
        self.name = get_model_name(model)
        if not hasattr(model, required_method):
            raise InputError(f"{self.name} has no method {required_method}; see docs/python-api.md")
        if hasattr(model, "apply") and not hasattr(model, "noise_size"):
            raise InputError(
                f"{self.name} has apply but no noise_size; set it to the row count of `noise`"
            )

    def __getattr__(self, attribute: str) -> Any:
        member = getattr(self._model, attribute)
        source = f"{self.name}.{attribute}"
        if attribute == "residuals":
            return lambda states: validate_result(
                member(make_read_only(states)), (None, states.shape[1]), source
            )
        if attribute in ("apply", "prepare"):
            return partial(_run_transition_method, member, source)
        return member

    def move(self, states: States, random: Random) -> None:
        _run_transition_method(self._model.move, f"{self.name}.move", states, random)

    def log_likelihood(self, states: States) -> Values:
        result = self._model.log_likelihood(make_read_only(states))
        return validate_result(result, states.shape[1:], f"{self.name}.log_likelihood", is_log=True)


def make_read_only(states: States) -> States:
    """Return a read-only view of `states`."""
    view = states.view()
    view.flags.writeable = False
    return view


def _run_transition_method(
    method: Callable[[States, Any], Any], source: str, states: States, argument: object
) -> None:
    """Update `states` with `method(states, argument)`, which works in place or returns states."""
    states_copy = states.copy()  # A faulty model must not corrupt `states`.
    result = method(states_copy, argument)
    states[:] = validate_result(states_copy if result is None else result, states.shape, source)
