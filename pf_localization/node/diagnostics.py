"""Conversion of the localizer's diagnostics to diagnostic_msgs/DiagnosticStatus."""

from pf_localization.errors import escape_text
from pf_localization.formats.cdr_serialization import DiagnosticStatus
from pf_localization.localizer.outputs import Diagnostics

OK, WARN, ERROR = range(3)


def build_diagnostic_status(
    node_name: str, diagnostics: Diagnostics, node_faults: list[str]
) -> DiagnosticStatus:
    """Return the status of the node `node_name`, with `node_faults` appended to its warnings.

    The level is ERROR in the `lost` state, OK in `tracking` with no missing input or warning, and
    WARN otherwise.
    """
    missing_input_messages = [f"waiting for {name}" for name in diagnostics.missing_inputs]
    warnings = [*diagnostics.warnings, *node_faults]
    if diagnostics.state == "lost":
        level = ERROR
    elif diagnostics.state != "tracking" or missing_input_messages or warnings:
        level = WARN
    else:
        level = OK

    values = {
        "state": diagnostics.state,
        "waiting for": "; ".join(diagnostics.missing_inputs),
        "warnings": "; ".join(warnings),
        "particles": str(diagnostics.particle_count),
        "effective sample size": f"{diagnostics.effective_particles:.0f}",
        "updates": str(diagnostics.update_count),
    }
    for topic, statistics in diagnostics.topics.items():
        values[f"{topic} rate (Hz)"] = f"{statistics.rate:.1f}"
        if statistics.fit is not None:
            values[f"{topic} fit"] = f"{statistics.fit:.2f}"
        values[f"{topic} used"] = str(statistics.used)
        values[f"{topic} dropped"] = str(sum(statistics.dropped.values()))
        values |= {
            f"{topic} dropped: {reason}": str(count) for reason, count in statistics.dropped.items()
        }
    values |= {f"learned {name}": str(value) for name, value in diagnostics.learned.items()}

    return DiagnosticStatus(
        level=level,
        name=f"{node_name}: localization",
        hardware_id=node_name,
        message=escape_text("; ".join([diagnostics.state, *missing_input_messages, *warnings])),
        values=[(escape_text(key), escape_text(value)) for key, value in values.items()],
    )
