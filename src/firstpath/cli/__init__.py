"""The `firstpath` command: imports each subcommand on demand, and turns errors into messages."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import Any

import click

from firstpath import __version__
from firstpath.cli.console import print_message, report_compilation
from firstpath.core.errors import InputError
from firstpath.utils.atomic_write import STANDARD_OUTPUT_NAME
from firstpath.utils.formatting import escape_control_characters

COMMANDS = (
    "demo",
    "simulate",
    "calibrate-anchors",
    "fit",
    "correct",
    "locate",
    "survey",
    "run",
    "mock",
    "evaluate",
    "sweep",
    "warm-up",
)
STANDARD_OUTPUT = 1
SIGNAL_EXIT = 128  # shells report death by signal n as 128 + n
SIGPIPE = 13  # Windows has no name for it


def _raise_system_exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(SIGNAL_EXIT + number)  # unwinds, so that temporary files are removed


def _discard_standard_output() -> None:
    """Python flushes standard output on exit, and would report the same error again."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STANDARD_OUTPUT)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"firstpath.cli.commands.{cmd_name.replace('-', '_')}").command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        previous_handler = signal.signal(signal.SIGTERM, _raise_system_exit)
        try:
            with report_compilation():
                return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(escape_control_characters(str(error))) from None
        except BrokenPipeError:
            _discard_standard_output()
            ctx.exit(SIGNAL_EXIT + SIGPIPE)
        except OSError as error:
            if error.filename in (None, STANDARD_OUTPUT_NAME):
                _discard_standard_output()
            prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{prefix}{error.strerror or error}") from None
        except MemoryError:
            raise click.ClickException("there is not enough memory for this input") from None
        except KeyboardInterrupt:
            print_message("Interrupted.")
            ctx.exit(SIGNAL_EXIT + signal.SIGINT)
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="firstpath")
def main() -> None:
    """Ultra-wideband positions that stay right when the direct path is blocked.

    Metres, seconds and dBm throughout. Results go to standard output, or to -o; messages to standard error.
    """
    atexit.register(gc.freeze)  # collecting Numba's objects at exit would take a fifth of a short command
