"""A faulty user-defined model raises an error that names it."""

import numpy as np
import pytest
from known_answers import RANDOM_WALK, create_position_sensor

from pf_localization.baselines import ExtendedKalmanFilter, HistogramFilter
from pf_localization.errors import InputError
from pf_localization.smc import Filter, GaussianMotion, GaussianSensor, gaussian
from pf_localization.smc.filter import PROPOSALS

FAULTS = {
    "returned shape": lambda valid: valid.T[:3],
    "returned NaN": lambda valid: valid * np.nan,
    "not a numeric array": lambda valid: "text",
}
FILTER_FACTORIES = [
    *(
        lambda proposal=proposal: Filter(gaussian([0, 0], 1), 50, seed=1, proposal=proposal)
        for proposal in PROPOSALS
    ),
    lambda: ExtendedKalmanFilter([0, 0], 1),
    lambda: HistogramFilter([0, 0], 1, cells=400),
]


def create_filter(**settings):
    return Filter(gaussian([0, 0], 1), 50, seed=1, **settings)


@pytest.mark.parametrize("message", FAULTS)
@pytest.mark.parametrize("create_estimator", FILTER_FACTORIES)
def test_invalid_function_result_raises_error_with_function_name(create_estimator, message):
    def faulty_function(states):
        return FAULTS[message](states)

    with pytest.raises(InputError, match=f"^faulty_function .*{message}"):
        create_estimator().step(
            GaussianMotion(faulty_function, [1, 1])(), create_position_sensor(1)([0, 0])
        )
    with pytest.raises(InputError, match=f"^faulty_function .*{message}"):
        create_estimator().step(RANDOM_WALK(), GaussianSensor(faulty_function, [1, 1])([0, 0]))


@pytest.mark.parametrize("message", FAULTS)
@pytest.mark.parametrize("method", ["move", "apply", "residuals", "log_likelihood"])
def test_invalid_method_result_raises_error_with_method_name(method, message):
    class CustomModel:
        noise_size = 2
        move = apply = residuals = staticmethod(lambda states, *_: states + 0)
        log_likelihood = staticmethod(lambda states: -states[0])

    model, valid_method = CustomModel(), getattr(CustomModel, method)
    setattr(model, method, lambda *arguments: FAULTS[message](valid_method(*arguments)))
    with pytest.raises(InputError, match=f"^CustomModel.{method} .*{message}"):
        create_filter(proposal="bootstrap" if method == "move" else "adapted").step(model, model)


def test_in_place_nan_raises_error_and_preserves_states():
    class NanTransition:
        def move(self, states, random):
            states[0, 3] = np.nan

    particle_filter = create_filter()
    with pytest.raises(
        InputError, match=r"NanTransition\.move returned NaN or infinity in 1 of 100"
    ):
        particle_filter.predict(NanTransition())
    assert np.isfinite(particle_filter.states).all()


def test_likelihood_cannot_mutate_states():
    class MutatingLikelihood:
        def log_likelihood(self, states):
            states -= 1
            return states[0]

    with pytest.raises(ValueError, match="read-only"):
        create_filter().update(MutatingLikelihood())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: create_filter().step(RANDOM_WALK, create_position_sensor(1)([0, 0])),
            "has no method move",
        ),
        (
            lambda: create_filter().predict(GaussianMotion(np.sin, 1)()),
            "sin has 1 dimensions but the state has 2",
        ),
        (lambda: create_position_sensor(1)([0, np.nan]), "must be 2 finite numbers"),
        (lambda: create_position_sensor(1)([0]), "must be 2 finite numbers"),
        (lambda: create_position_sensor(0), "singular"),
        (lambda: create_filter(proposel="adapted"), "did you mean proposal"),
        (lambda: create_filter(proposal="best"), "one of bootstrap, auxiliary, adapted, hybrid"),
        (lambda: create_filter(angles=[2]), "from 0 to 1"),
        (lambda: create_filter(bin_sizes=[1, 0]), "positive numbers"),
        (
            lambda: create_filter().probability(lambda states: states > 0),
            "the region returned shape",
        ),
    ],
)
def test_invalid_argument_raises_descriptive_error(action, message):
    with pytest.raises(InputError, match=message):
        action()
