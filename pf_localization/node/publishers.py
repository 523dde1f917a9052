"""Publishers for the pose, the map-to-odom transform, the particle set and the state."""

from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from std_msgs.msg import Bool, Float32, String
from tf2_msgs.msg import TFMessage

from pf_localization.formats import cdr_serialization
from pf_localization.formats.node_settings import NodeSettings
from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate, State
from pf_localization.localizer.state_machine import StateSettings
from pf_localization.models.motion.odometry import MotionSettings
from pf_localization.models.records import SECOND
from pf_localization.node import qos
from pf_localization.node.rate_limiter import RateLimiter

_VALID_STATES = "tracking", "coasting"
_VALIDITY_RATE_HZ = 6.0  # at most: every second call of the 10 Hz timer passes


class EstimatePublishers:
    """Publishes one localizer's estimates, gating those for navigation by the localization state.

    `publishes_motion` is whether `publish_motion` has any output.
    """

    def __init__(self, node: Node, localizer: Localizer) -> None:
        self._localizer = localizer
        self._pose_publisher = node.create_publisher(
            PoseWithCovarianceStamped, "pose", qos.make_reliable(100)
        )
        self._amcl_pose_publisher = node.create_publisher(
            PoseWithCovarianceStamped, "amcl_pose", qos.make_transient_local()
        )
        self._tf_publisher = node.create_publisher(TFMessage, "/tf", qos.make_reliable(100))
        self._odometry_publisher = node.create_publisher(
            Odometry, "odometry/global", qos.make_reliable(100)
        )
        self.has_odometry_subscriber, self._motion_stamp = False, localizer.odometry_stamp
        self._is_odometry_internal = (
            localizer.settings.of(MotionSettings).odometry_source == "internal"
        )
        self.publishes_motion = self._is_odometry_internal
        self._status_publisher = node.create_publisher(String, "status", qos.make_transient_local())
        self._lost_publisher = node.create_publisher(
            Bool, "localization_lost", qos.make_transient_local()
        )
        self._quality_publisher = node.create_publisher(Float32, "quality", qos.make_reliable(1))
        self._validity_rate_limiter = RateLimiter()
        pose_array_publisher = node.create_publisher(PoseArray, "particles", qos.make_reliable(1))
        self._particle_serializers = {pose_array_publisher: cdr_serialization.serialize_pose_array}
        try:
            from nav2_msgs.msg import ParticleCloud
        except ImportError:
            pass  # Without nav2_msgs, no local subscriber can exist.
        else:
            particle_cloud_publisher = node.create_publisher(
                ParticleCloud, "particle_cloud", qos.make_best_effort(5)
            )
            self._particle_serializers[particle_cloud_publisher] = (
                cdr_serialization.serialize_particle_cloud
            )
        self._particle_rate_limiter = RateLimiter()
        self._published_state: State | None = None
        self._pose_stamp = self._transform_stamp = self._measurement_stamp = -1 << 62

    def check_subscribers(self) -> None:
        """Update `has_odometry_subscriber` and `publishes_motion`."""
        self.has_odometry_subscriber = bool(self._odometry_publisher.get_subscription_count())
        self.publishes_motion = self.has_odometry_subscriber or self._is_odometry_internal

    def publish_motion(self) -> None:
        """Publish the internal odometry's transform and `odometry/global`, once per sample."""
        localizer = self._localizer
        if localizer.odometry_stamp == self._motion_stamp:
            return
        self._motion_stamp = localizer.odometry_stamp
        if transform := localizer.create_odometry_transform():
            stamp, child_frame, pose = transform
            self._tf_publisher.publish(
                cdr_serialization.serialize_transform(
                    stamp, localizer.odom_frame, child_frame, pose
                )
            )
        estimate = localizer.estimate() if self.has_odometry_subscriber else None
        if estimate and self._is_valid_for_navigation(estimate):
            frames, twist = (localizer.global_frame, localizer.base_frame), localizer.get_velocity()
            self._odometry_publisher.publish(
                cdr_serialization.serialize_odometry(
                    estimate.stamp,
                    *frames,
                    estimate.pose,
                    estimate.covariance,
                    twist,
                    estimate.elevation,
                )
            )

    def publish_measurement_update(self, estimate: Estimate) -> None:
        """Publish the pose and the transform of the `estimate` that a measurement produced."""
        # The correction from an out-of-order measurement is published with the next transform.
        has_clock_jumped_back = (
            self._localizer.odometry_stamp or 0
        ) < self._transform_stamp - SECOND // 10
        if estimate.stamp > self._transform_stamp or has_clock_jumped_back:
            self._publish_transform(estimate)
        self._publish_pose(estimate)
        self._measurement_stamp = estimate.stamp

    def publish_prediction(self, estimate: Estimate) -> None:
        """Publish the odometry-only `estimate`, between measurements or during a sensor outage.

        The pose is published in the `coasting` state and if the outage leads to `lost`, and the
        transform once the last measurement is older than `transform_tolerance` / 4.
        """
        # The difference is negative after the clock has jumped back.
        age = abs(estimate.stamp - self._measurement_stamp) / SECOND
        timeout_s = self._localizer.settings.of(StateSettings).coasting_timeout
        is_outage = estimate.state == "coasting" or (estimate.state == "lost" and age > timeout_s)
        if is_outage and estimate.stamp != self._pose_stamp:
            self._publish_pose(estimate)
            self.publish_particles(estimate.stamp)
        if age > self._settings.transform_tolerance / 4 and estimate.stamp != self._transform_stamp:
            self._publish_transform(estimate)

    def publish_particles(self, stamp: int) -> None:
        """Publish the particle set with `stamp` (ns) at up to `cloud_rate`, if subscribed."""
        settings, localizer = self._settings, self._localizer
        if not self._particle_rate_limiter.try_acquire(settings.cloud_rate):
            return
        subscribed_publishers = [
            publisher
            for publisher in self._particle_serializers
            if publisher.get_subscription_count()
        ]
        if subscribed_publishers:
            particles = localizer.sample_particles(settings.cloud_size)
            for publisher in subscribed_publishers:
                publisher.publish(
                    self._particle_serializers[publisher](stamp, localizer.global_frame, particles)
                )

    def publish_state_if_changed(self) -> bool:
        """Publish the state on `status` if it has changed. Return True if it was published."""
        state = self._localizer.state
        if state == self._published_state:
            return False
        self._published_state = state
        self._publish_validity()
        self._status_publisher.publish(String(data=state))
        return True

    def publish_validity_if_due(self) -> None:
        """Repeat `localization_lost` and `quality`, so that a subscriber can time them out."""
        if self._validity_rate_limiter.try_acquire(_VALIDITY_RATE_HZ):
            self._publish_validity()

    def _publish_validity(self) -> None:
        localizer = self._localizer
        self._lost_publisher.publish(
            cdr_serialization.serialize_bool(localizer.state not in _VALID_STATES)
        )
        if self._quality_publisher.get_subscription_count():
            self._quality_publisher.publish(cdr_serialization.serialize_float32(localizer.quality))

    @property
    def _settings(self) -> NodeSettings:
        return self._localizer.settings.of(NodeSettings)

    def _is_valid_for_navigation(self, estimate: Estimate) -> bool:
        if estimate.state in _VALID_STATES:
            return True
        return self._localizer.has_tracked and self._settings.tf_broadcast_when_lost

    def _publish_pose(self, estimate: Estimate) -> None:
        message = cdr_serialization.serialize_pose_with_covariance(
            estimate.stamp,
            self._localizer.global_frame,
            estimate.pose,
            estimate.covariance,
            estimate.elevation,
        )
        if self._pose_publisher.get_subscription_count():
            self._pose_publisher.publish(message)
        self._pose_stamp = estimate.stamp
        if self._is_valid_for_navigation(estimate):
            self._amcl_pose_publisher.publish(message)

    def _publish_transform(self, estimate: Estimate) -> None:
        settings, localizer = self._settings, self._localizer
        if settings.tf_broadcast and self._is_valid_for_navigation(estimate):
            stamp = estimate.stamp + round(settings.transform_tolerance * SECOND)
            frames = localizer.global_frame, localizer.odom_frame
            transform = (
                localizer.compute_map_to_odom(estimate)
                if estimate.elevation
                else estimate.map_to_odom
            )
            self._tf_publisher.publish(
                cdr_serialization.serialize_transform(stamp, *frames, transform)
            )
            self._transform_stamp = estimate.stamp
