"""The `localization_node` executable."""

import gc
import os
import signal
import sys
import threading

from pf_localization.errors import InputError


def main() -> int:
    """Run the node until SIGINT or SIGTERM. On an InputError, print one line and return 1."""
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    # On small matrices extra BLAS threads only busy-wait. This must precede the import of numpy.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    sys.setswitchinterval(0.0005)  # Limits pose latency while the worker thread holds the GIL.
    try:
        return _run_node(stop_event)
    except InputError as error:
        print(f"localization_node: {error}", file=sys.stderr)
        return 1
    finally:
        # The terminal and ros2 launch each send SIGINT. The second must not change the exit code.
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_node(stop_event: threading.Event) -> int:
    try:
        import rclpy
    except ImportError:
        raise InputError("rclpy is missing; source a ROS 2 installation first") from None
    from rclpy.signals import SignalHandlerOptions

    from pf_localization.node.lifecycle import LocalizationNode

    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"ROS cannot start: {' '.join(str(error).split())}") from None
    try:
        node = LocalizationNode()
        try:
            if not node.activate_if_autostart():
                return 1
            gc.freeze()  # A garbage collection of the imported modules would stall the filter.
            node.spin_until(stop_event)
        finally:
            node.close()
    finally:
        rclpy.shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main())
