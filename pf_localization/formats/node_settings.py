"""The node's settings, defined in this layer so that `replay` accepts its parameter file."""

from dataclasses import dataclass

from pf_localization.settings import setting


@dataclass(frozen=True)
class NodeSettings:
    """The live node

    Lifecycle, outputs and the saved pose. `replay` ignores these.
    """

    autostart_node: bool = setting(
        True, "Configure and activate without a lifecycle manager. False in a node named amcl."
    )
    bond_heartbeat_period: float = setting(
        0.1,
        "Period of the bond heartbeat to the lifecycle manager; 0 or less disables it.",
        unit="s",
        bounds=(-1000, 1000),
    )
    tf_broadcast: bool = setting(True, "Broadcast the transform from the global frame to odom.")
    transform_tolerance: float = setting(
        1.0,
        "Offset added to the transform's stamp, to keep it valid until the next.",
        unit="s",
        bounds=(0, 3600),
    )
    tf_broadcast_when_lost: bool = setting(
        False,
        "Keep publishing the transform and amcl_pose in the lost state. "
        "Nav2 then navigates on an unreliable pose.",
    )
    cloud_rate: float = setting(
        10.0,
        "Maximum publish rate of the particle set; 0 disables it.",
        unit="Hz",
        bounds=(0, 1000),
    )
    cloud_size: int = setting(
        2000, "Maximum number of particles per published message.", bounds=(1, 100_000)
    )
    saved_pose_filepath: str = setting(
        "",
        "File that persists the last tracked pose across restarts; empty disables it. "
        "AMCL's path in a node named amcl that sets initialize_at_saved_pose.",
    )
    save_pose_rate: float = setting(
        0.5,
        "Write rate of saved_pose_filepath; 0 or less disables writing.",
        unit="Hz",
        bounds=(-1000, 1000),
    )
    initialize_at_saved_pose: bool = setting(
        True, "Use the saved pose as an initial hypothesis. set_initial_pose takes precedence."
    )
    always_reset_initial_pose: bool = setting(
        False, "Discard the last pose when the node is cleaned up and configured again."
    )
