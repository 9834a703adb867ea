"""Options and signal handling of the commands that talk to a device."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from firstpath.io.devices.registry import DEVICES

port = click.argument("port")
device = click.option("--device", type=click.Choice(DEVICES), required=True, help="The kind of device.")
baud = click.option("--baud", type=click.IntRange(min=1), metavar="N", help="[default: the device's]")


@contextmanager
def handle_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first SIGINT or SIGTERM. A second one interrupts."""
    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        stop()

    for number in previous_handlers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()


@contextmanager
def handle_reload_signal(reload: Callable[[], None]) -> Iterator[None]:
    """Call `reload` on SIGHUP, unless the signal means that the terminal has closed."""
    if not hasattr(signal, "SIGHUP"):
        yield
        return
    terminals = [descriptor for descriptor in (0, 1, 2) if os.isatty(descriptor)]

    def handle_hangup(*_: object) -> None:
        if all(map(os.isatty, terminals)) or previous_handler == signal.SIG_IGN:  # the latter is `nohup`
            reload()
        else:
            signal.raise_signal(signal.SIGTERM)

    previous_handler = signal.getsignal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, handle_hangup)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
