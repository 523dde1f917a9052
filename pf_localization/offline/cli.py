"""The `pf-localization` command."""

import atexit
import gc
import logging
import os
from functools import partial
from typing import Any

import click

from pf_localization.errors import InputError, escape_text
from pf_localization.offline.commands.compare import run_compare
from pf_localization.offline.commands.evaluate import run_evaluate
from pf_localization.offline.commands.replay import run_replay
from pf_localization.offline.commands.settings import print_settings
from pf_localization.offline.commands.simulate import run_simulate
from pf_localization.offline.commands.survey import run_survey
from pf_localization.offline.interrupts import exit_on_interrupt
from pf_localization.offline.logs import ConsoleHandler


class _ErrorHandlingGroup(click.Group):
    """Converts input, installation, memory and OS errors to one line and exit code 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with exit_on_interrupt():
                return super().invoke(ctx)
        except click.UsageError as error:
            if error.message.isprintable():
                raise
            raise click.UsageError(escape_text(error.format_message()), error.ctx) from None
        except InputError as error:
            message = str(error)
        except MemoryError:
            message = "out of memory; use a lower-resolution map or reduce max_particles"
        except ModuleNotFoundError as error:
            message = (
                f"the Python module {error.name} is not installed; install pf_localization with "
                "pip in a virtual environment, as docs/robot.md describes"
            )
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise click.ClickException(escape_text(" ".join(message.split())))


@click.group(
    cls=_ErrorHandlingGroup,
    commands=[run_replay, run_compare, run_evaluate, run_survey, run_simulate, print_settings],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.pass_context
def main(ctx: click.Context) -> None:
    """Particle-filter localization on recorded bags. ROS is not required."""
    # Must precede the numpy import. The matrices are small, so more BLAS threads only add CPU time.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Imports and message decoding allocate many objects but almost no reference cycles.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Skips the full garbage collection at interpreter shutdown.
    logger = logging.getLogger("pf_localization")
    ctx.call_on_close(partial(logger.setLevel, logger.level))
    logger.setLevel(logging.INFO)
    root, handler = logging.getLogger(), ConsoleHandler()  # Plugins have their own loggers.
    root.addHandler(handler)
    ctx.call_on_close(lambda: root.removeHandler(handler))
    ctx.call_on_close(handler.print_omissions)
