"""QoS profiles for the node's publishers and subscriptions. `depth` is the history depth."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy


def make_best_effort(depth: int) -> QoSProfile:
    """Return a best-effort profile: a subscription matches any publisher and never blocks it."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


def make_reliable(depth: int) -> QoSProfile:
    """Return a reliable, volatile profile."""
    return QoSProfile(depth=depth)


def make_transient_local(depth: int = 1) -> QoSProfile:
    """Return a reliable, transient-local (latched) profile, which serves late subscribers."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def downgrade_to_match(requested: QoSProfile, offered: QoSProfile) -> QoSProfile:
    """Return `requested` with its reliability and durability lowered to match `offered`."""
    profile = QoSProfile(
        depth=requested.depth, reliability=requested.reliability, durability=requested.durability
    )
    if offered.reliability != ReliabilityPolicy.RELIABLE:
        profile.reliability = ReliabilityPolicy.BEST_EFFORT
    if offered.durability != DurabilityPolicy.TRANSIENT_LOCAL:
        profile.durability = DurabilityPolicy.VOLATILE
    return profile


def is_compatible(requested: QoSProfile, offered: QoSProfile) -> bool:
    """Return True if `offered` satisfies the reliability and durability of `requested`."""
    return bool(downgrade_to_match(requested, offered) == requested)
