"""When a fault began, in hindsight. The filter reports it only after evidence has accumulated."""

from array import array

import numpy as np

from pf_localization.models import consistency
from pf_localization.offline.smoothing.parameters import PARAMETERS


class FaultOnsetEstimator:
    """A change-point estimate over the updates of the track that starts at `first_node`."""

    def __init__(self, first_node: int) -> None:
        # By update: the first node after it, and the evidence so far of a fault.
        self._nodes, self._scores = array("q", [first_node]), array("d", [0.0])
        self._mean_fits: dict[str, float] = {}  # by topic, of its confirming updates
        self._poor_fit_count = 0  # since the last confirmation

    def record_update(
        self, next_node: int, topic: str, fit: float | None, *, confirms: bool
    ) -> None:
        """Add an update. One with no `fit` that does not confirm, such as a heading, is neutral."""
        if fit is None and not confirms:
            return
        if fit is not None and confirms:
            mean = self._mean_fits.get(topic, fit)
            self._mean_fits[topic] = mean + PARAMETERS.fit_smoothing * (fit - mean)
            confirms = fit >= PARAMETERS.min_fit_ratio * mean
        if confirms:
            self._poor_fit_count = 0
        elif fit is not None and fit < PARAMETERS.min_fit_ratio * self._mean_fits.get(topic, 0.0):
            self._poor_fit_count += 1
        self._nodes.append(next_node)
        self._scores.append(self._scores[-1] + (-PARAMETERS.confirmation_weight if confirms else 1))

    def has_fault_evidence(self) -> bool:
        """Return whether the last updates have contradicted the pose often enough for a fault."""
        return self._poor_fit_count >= consistency.PARAMETERS.min_fault_count

    def find_onset(self) -> int:
        """Return the first node that may be wrong, given that the track has ended in a fault.

        The likeliest onset is at the minimum of the evidence. This is the earliest that comes near.
        """
        scores = np.frombuffer(self._scores)
        return self._nodes[int(np.argmax(scores <= scores.min() + PARAMETERS.onset_margin))]
