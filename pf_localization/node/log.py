"""Forwarding of the package's Python log records to the ROS logger."""

import logging

from rclpy.node import Node

from pf_localization.errors import escape_text


class RosLogHandler(logging.Handler):
    """Forwards records of level INFO and above. ROS's `--log-level` filters them further.

    Control characters are escaped, so a name from a message cannot break a line or the terminal.
    """

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._ros_logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += logging.Formatter().formatException(record.exc_info).splitlines()
        text = "\n".join(map(escape_text, lines))
        # rclpy allows only one severity per call site.
        if record.levelno >= logging.ERROR:
            self._ros_logger.error(text)
        elif record.levelno >= logging.WARNING:
            self._ros_logger.warning(text)
        else:
            self._ros_logger.info(text)
