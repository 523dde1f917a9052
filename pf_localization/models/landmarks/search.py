"""Global localization: the rigid transform from a constellation to the map, if it is unique."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pf_localization.models.geometry import Pose, PoseEstimate
from pf_localization.models.landmarks.constellation import YAW_BINS, Track
from pf_localization.models.landmarks.parameters import PARAMETERS
from pf_localization.models.maps.landmark_map import Indices, LandmarkMap, Points
from pf_localization.models.noise_estimation import Array
from pf_localization.smc.random import Random

_GATE_SIGMAS = 3.0


class Alignment(NamedTuple):
    """Maps the odometry frame's `pivot` to the global `target`, with a rotation by `yaw` (rad).

    About the pivot, the errors `sigma_m` and `sigma_rad` are independent.
    """

    pivot: complex
    target: complex
    yaw: float
    sigma_m: float
    sigma_rad: float

    def transform_pose(self, odometry: Pose) -> Pose:
        """Return the global pose of `odometry`."""
        x, y = odometry.x - self.pivot.real, odometry.y - self.pivot.imag
        return Pose(self.target.real, self.target.imag, self.yaw).compose(Pose(x, y, odometry.yaw))

    def sample_poses(self, odometry: Pose, count: int, random: Random) -> NDArray[np.float64]:
        """Draw global poses (3, count) of `odometry`. They lie on an arc about the target."""
        x, y, yaws = random.normal(size=(3, count))
        yaws = self.yaw + self.sigma_rad * yaws
        positions = self.target + self.sigma_m * (x + 1j * y)
        positions += np.exp(1j * yaws) * (complex(*odometry[:2]) - self.pivot)
        return np.array([positions.real, positions.imag, yaws + odometry.yaw])


class SearchResult(NamedTuple):
    """The unique `alignment`, if any, among `hypothesis_count` that were scored."""

    alignment: Alignment | None
    hypothesis_count: int = 0


def search_map(
    landmarks: LandmarkMap,
    tracks: Sequence[Track],
    suspects: Collection[int],
    prior: tuple[PoseEstimate, Pose] | None = None,
) -> SearchResult:
    """Align `tracks` with the map. This has no side effects, and may run in a worker thread.

    A landmark whose index is in `suspects` cannot give the pose alone. `prior` is a global
    estimate with its odometry pose, which weights the alignments of anonymous landmarks.
    """
    bearings = [track for track in tracks if track.ray_origin is not None]
    points = [track for track in tracks if track.ray_origin is None]
    points.sort(key=lambda track: (track.index < 0, track.count < 2, track.sigma_m))
    points = points[: PARAMETERS.max_track_count]
    if prior and points and points[0].index < 0:
        (pose, covariance), odometry = prior
        radius_m = max(abs(track.point - complex(*odometry[:2])) for track in points)
        radius_m += PARAMETERS.prior_region_sigmas * covariance.major_axis_sigma + 1
        cropped = landmarks.crop_disk(complex(*pose[:2]), radius_m)
        return _ConstellationSearch(cropped, points, prior).find_alignment()
    result = _ConstellationSearch(landmarks, points, prior).find_alignment()
    if result.alignment:
        return result
    trusted = [track for track in points if track.index >= 0 and track.index not in suspects]
    alignment = _align_tags(landmarks, trusted) or _align_bearings(landmarks, bearings)
    return result._replace(alignment=alignment)


def _align_tags(landmarks: LandmarkMap, tracks: Sequence[Track]) -> Alignment | None:
    """Use the orientation of one of `tracks`, if the positions of all the others agree with it."""
    for track in tracks:
        if (yaw := track.find_yaw()) is None or track.yaw_sigma > PARAMETERS.max_seed_sigma_rad:
            continue
        target, rotation = complex(landmarks.points[track.index]), np.exp(1j * yaw)
        if all(
            abs(target + rotation * (other.point - track.point) - landmarks.points[other.index])
            < _GATE_SIGMAS
            * math.hypot(
                track.sigma_m, other.sigma_m, track.yaw_sigma * abs(other.point - track.point)
            )
            for other in tracks
        ):
            return Alignment(track.point, target, yaw, track.sigma_m, track.yaw_sigma)
    return None


def _align_bearings(landmarks: LandmarkMap, tracks: Sequence[Track]) -> Alignment | None:
    """Resect from three or more rays. At each yaw, the position is linear least squares."""
    if len(tracks) < 3:
        return None
    origins = np.array([track.ray_origin for track in tracks], complex)
    offsets = np.array([track.point for track in tracks]) - origins
    pivot, targets = complex(origins[0]), landmarks.points[[track.index for track in tracks]]
    yaws = np.linspace(-math.pi, math.pi, 8 * len(YAW_BINS), endpoint=False)
    rotations = np.exp(1j * yaws)[:, None]
    normals = np.conj(rotations * offsets / np.abs(offsets))
    # The landmarks from each ray's origin, if the pivot is at the first landmark.
    vectors = targets - targets[0] - rotations * (origins - pivot)
    design, sigmas = np.stack([normals.imag, normals.real], axis=2), np.ones(normals.shape)
    angles = np.array([track.noise_m for track in tracks]) / np.abs(offsets)
    drifts = np.array([track.drift_m for track in tracks])
    for _ in range(2):
        weighted = (design / np.square(sigmas)[..., None]).swapaxes(1, 2)
        covariances = np.linalg.inv(weighted @ design + 1e-6 * np.eye(2))
        solutions = covariances @ weighted @ (vectors * normals).imag[..., None]
        positions = solutions[:, 0] + 1j * solutions[:, 1]
        local = (vectors - positions) * normals
        sigmas = np.hypot(angles, drifts) * np.maximum(np.abs(local), 1.0)
    costs = np.square(np.angle(local) / np.hypot(angles, drifts)).sum(axis=1) / 2
    best = int(costs.argmin())
    is_plausible = costs < costs[best] + PARAMETERS.min_log_odds
    sigma_rad = np.abs(np.angle(rotations[is_plausible] / rotations[best])).max() / _GATE_SIGMAS
    spread_m = np.abs(positions[is_plausible] - positions[best]).max() / _GATE_SIGMAS
    sigma_m = math.hypot(spread_m, math.sqrt(np.trace(covariances[best])))
    if costs[best] > 2 * len(tracks) or sigma_m > PARAMETERS.max_bearing_seed_sigma_m:
        return None
    target = complex(targets[0] + positions[best, 0])
    return Alignment(pivot, target, yaws[best], sigma_m, max(sigma_rad, angles.min()))


class _ConstellationSearch:
    """Generates hypotheses from pairs of tracks, and compares their Bayesian evidence.

    A hypothesis maps a track's offset from `_center` to `translation + rotation × offset`.
    """

    def __init__(
        self,
        landmarks: LandmarkMap,
        tracks: Sequence[Track],
        prior: tuple[PoseEstimate, Pose] | None,
    ) -> None:
        self._landmarks, self._tracks, self._prior = landmarks, tracks, prior
        self._center = tracks[0].point if tracks else 0j
        self._points = np.array([track.point - self._center for track in tracks])
        self._sigmas = np.array([track.sigma_m for track in tracks])
        self._indices = np.array([track.index for track in tracks], np.intp)
        self._is_anonymous = self._indices < 0

    def find_alignment(self) -> SearchResult:
        parts, count = [], 0
        for first, second in self._select_base_pairs():
            candidates = self._find_candidates(first, second)
            count += candidates.shape[1]
            if candidates.shape[1] > PARAMETERS.max_hypothesis_count:
                return SearchResult(None, count)
            if candidates.size:
                parts.append(self._score_candidates(first, second, candidates))
        if not parts:
            return SearchResult(None)
        translations, rotations, variances, scores = map(np.concatenate, zip(*parts, strict=True))
        kept = np.argsort(-scores, kind="stable")[: PARAMETERS.refined_count]
        alignment = self._refine_hypotheses(translations[kept], rotations[kept], variances[kept])
        return SearchResult(alignment, count)

    def _select_base_pairs(self) -> list[tuple[int, int]]:
        """Return pairs that determine the yaw, with few tracks in common, since any may be false.

        Short anonymous pairs have the fewest candidates.
        """
        lengths = {
            (first, second): length
            for first, second in combinations(range(len(self._points)), 2)
            if (length := abs(self._points[first] - self._points[second]))
            * PARAMETERS.max_seed_sigma_rad
            > math.hypot(self._sigmas[first], self._sigmas[second])
            and (not self._is_anonymous[first] or length < self._get_max_pair_length())
        }
        pairs: list[tuple[int, int]] = []
        uses = np.zeros(len(self._points))
        while lengths and len(pairs) < PARAMETERS.base_pair_count:
            pair = min(
                lengths,
                key=lambda pair: (
                    uses[pair[0]] + uses[pair[1]],
                    lengths[pair] if self._is_anonymous[pair[1]] else -lengths[pair],
                ),
            )
            del lengths[pair]
            uses[list(pair)] += 1
            pairs.append(pair)
        return pairs

    def _get_max_pair_length(self) -> float:
        """Return the distance (m) within which the map has about `max_pair_count` pairs."""
        count, density = len(self._landmarks.points), self._landmarks.get_density(None)
        if count**2 < PARAMETERS.max_pair_count:
            return math.inf
        return math.sqrt(PARAMETERS.max_pair_count / (math.pi * density * count))

    def _find_candidates(self, first: int, second: int) -> Indices:
        """Return the landmark pairs (2, k) that these tracks may be. Identified ones come first."""
        length = abs(self._points[first] - self._points[second])
        tolerance = _GATE_SIGMAS * math.hypot(self._sigmas[first], self._sigmas[second])
        if self._is_anonymous[first]:
            return self._landmarks.find_pairs(length - tolerance, length + tolerance)
        points = self._landmarks.points
        others = np.arange(len(points)) if self._is_anonymous[second] else self._indices[[second]]
        lengths = np.abs(points[others] - points[self._indices[first]])
        others = others[np.abs(lengths - length) < tolerance]
        return np.array([np.full(len(others), self._indices[first]), others])

    def _score_candidates(
        self, first: int, second: int, candidates: Indices
    ) -> tuple[Points, Points, Array, Array]:
        """Return the best translations and rotations, their tracks' variances, and their scores."""
        starts, ends = self._landmarks.points[candidates]
        start, end = self._points[first], self._points[second]
        rotations = np.exp(1j * np.angle((ends - starts) / (end - start)))
        translations = (starts + ends - rotations * (start + end)) / 2
        # The pair's errors are extrapolated to the other tracks.
        variances = self._sigmas**2
        leverages = 0.25 + np.square(np.abs(self._points - (start + end) / 2) / abs(end - start))
        variances = variances + (variances[first] + variances[second]) * leverages
        scores = self._match_tracks(translations, rotations, variances)[0].sum(axis=1)
        scores += self._compute_log_prior(translations, rotations)
        kept = np.argsort(-scores, kind="stable")[: PARAMETERS.refined_count]
        return translations[kept], rotations[kept], np.tile(variances, (len(kept), 1)), scores[kept]

    def _match_tracks(
        self, translations: Points, rotations: Points, variances: Array
    ) -> tuple[Array, Indices]:
        """Return each track's log-likelihood ratio against clutter, and its landmark: (k, n)."""
        projected = translations[:, None] + rotations[:, None] * self._points
        indices, mask = np.tile(self._indices, (len(rotations), 1)), self._is_anonymous
        peaks = np.full(indices.shape, math.exp(2 * PARAMETERS.min_log_odds))
        if mask.any():
            radius_m = 2 * _GATE_SIGMAS * math.sqrt(variances.max())
            indices[:, mask] = self._landmarks.find_nearest(projected[:, mask], 1, radius_m)[1]
            ratios = 1 / (math.tau * variances * self._landmarks.densities[indices])
            peaks[:, mask] = np.minimum(ratios, math.exp(PARAMETERS.max_log_gain))[:, mask]
        squares = np.square(np.abs(self._landmarks.points[indices] - projected)) / variances
        clutter = PARAMETERS.clutter_fraction
        return np.log(clutter + (1 - clutter) * peaks * np.exp(-squares / 2)), indices

    def _compute_log_prior(self, translations: Points, rotations: Points) -> Array:
        """Return the log density (per m² and rad) of each hypothesis, uniform without a prior."""
        area = (
            len(self._landmarks.points) / self._landmarks.get_density(None)
            if self._is_anonymous.any()
            else 1.0
        )
        uniform = np.full(len(rotations), -math.log(math.tau * area))
        if self._prior is None:
            return uniform
        (pose, covariance), odometry = self._prior
        offsets = translations + rotations * (complex(*odometry[:2]) - self._center)
        offsets -= complex(*pose[:2])
        yaws = np.angle(rotations * np.exp(1j * (odometry.yaw - pose.yaw)))
        errors, matrix = np.array([offsets.real, offsets.imag, yaws]), covariance.matrix
        matrix += np.diag(np.square(PARAMETERS.hypothesis_sigmas).repeat([2, 1]))
        squares = (errors * np.linalg.solve(matrix, errors)).sum(axis=0)
        gaussian = -(squares + np.linalg.slogdet(math.tau * matrix)[1]) / 2
        # The prior itself may be wrong.
        log_prior: Array = np.logaddexp(gaussian, uniform - PARAMETERS.min_log_odds)
        return log_prior

    def _refine_hypotheses(
        self, translations: Points, rotations: Points, variances: Array
    ) -> Alignment | None:
        """Fit each hypothesis to its matches, and return the best if it excludes all others."""
        for _ in range(3):
            gains, indices = self._match_tracks(translations, rotations, variances)
            variances = self._sigmas**2
            weights = (1 - PARAMETERS.clutter_fraction * np.exp(-gains) + 1e-9) / variances
            totals, targets = weights.sum(axis=1), self._landmarks.points[indices]
            pivots, means = (
                weights @ self._points / totals,
                (weights * targets).sum(axis=1) / totals,
            )
            arms = self._points - pivots[:, None]
            moments = (weights * (targets - means[:, None]) * arms.conj()).sum(axis=1)
            rotations = np.exp(1j * np.angle(moments))
            translations = means - rotations * pivots
        gains, indices = self._match_tracks(translations, rotations, variances)
        is_match = gains > 0
        # A landmark explains one track.
        is_same = (indices[:, :, None] == indices[:, None, :]) & is_match[:, None, :]
        is_match &= ~np.tril(is_same, -1).any(axis=2)
        gains[(gains > 0) & ~is_match] = math.log(PARAMETERS.clutter_fraction)
        inertias = (weights * np.square(np.abs(arms))).sum(axis=1) + 1e-9
        scores = gains.sum(axis=1) + self._compute_log_prior(translations, rotations)
        best = int(scores.argmax())
        sigma_m, sigma_rad = float(totals[best]) ** -0.5, float(inertias[best]) ** -0.5
        shifts = (translations - translations[best])[:, None]
        shifts = shifts + (rotations - rotations[best])[:, None] * self._points
        is_distinct = (np.abs(shifts) > 2 * _GATE_SIGMAS * self._sigmas).any(axis=1)
        # The Laplace approximation of the evidence. A wrong map has the evidence 1.
        evidence = scores[best] + math.log(math.tau**1.5 * sigma_m**2 * sigma_rad)
        margin = scores[best] - scores[is_distinct].max(initial=-math.inf)
        yaw, matches = float(np.angle(rotations[best])), is_match[best]
        identified = matches[~self._is_anonymous]
        if (
            min(evidence, margin) < PARAMETERS.min_log_odds
            or matches.sum() < 2
            or sigma_rad > PARAMETERS.max_seed_sigma_rad
            or (len(identified) and identified.mean() <= 0.5)
            or self._contradicts_orientations(yaw, sigma_rad, matches)
        ):
            return None
        pivot, target = self._center + complex(pivots[best]), complex(means[best])
        # The tracks share the calibration's error, which does not average out.
        factor = math.sqrt(matches.sum())
        return Alignment(pivot, target, yaw, factor * sigma_m, factor * sigma_rad)

    def _contradicts_orientations(
        self, yaw: float, sigma_rad: float, matches: NDArray[np.bool_]
    ) -> bool:
        """Return whether most matched tags exclude `yaw`, as two swapped tags do."""
        is_near = np.cos(YAW_BINS - yaw) > math.cos(_GATE_SIGMAS * sigma_rad + 0.1)
        losses = [
            values.max() - values[is_near].max()
            for track, is_match in zip(self._tracks, matches, strict=True)
            if is_match and (values := track.yaw_log_likelihoods) is not None
        ]
        return bool(losses) and float(np.median(losses)) > PARAMETERS.min_log_odds / 2
