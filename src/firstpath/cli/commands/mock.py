"""`firstpath mock`: a simulated device on a pseudo-terminal."""

import shlex
import sys
import tempfile
import threading
from pathlib import Path

import click

from firstpath.cli import device_options, options
from firstpath.cli.console import print_message


def _write_anchors(path: Path, anchors: dict[str, tuple[float, ...]]) -> None:
    """Write the anchors file, unless that would replace one with other contents."""
    from firstpath.utils.atomic_write import write_atomically

    rows = (f"{name},{x},{y},{z}\n" for name, (x, y, z) in anchors.items())
    data = "".join(["anchor,x,y,z\n", *rows]).encode()
    if path.is_file() and path.read_bytes() not in (data, b""):
        raise click.ClickException(f"{path} exists, and mock never overwrites a file; choose another name")
    with write_atomically(path) as file:
        file.write(data)


@click.command()
@device_options.device
@click.option("--tags", type=click.IntRange(1, 250), default=1, show_default=True, help="How many tags walk.")
@click.option(
    "--rate",
    "rate_hz",
    type=click.IntRange(1, 200),
    default=10,
    show_default=True,
    metavar="HZ",
    help="Rounds a second, of each tag.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seeds the errors.")
@click.option(
    "-o", "--output", type=options.OUTPUT, help="Where to write the anchors.  [default: a temporary file]"
)
def command(device: str, tags: int, rate_hz: int, seed: int, output: Path | None) -> None:
    """Play a simulated device on a pseudo-terminal.

    Prints the port's name, and the command that reads it. It runs until Ctrl-C.
    """
    if sys.platform == "win32":
        raise click.ClickException("Windows has no pseudo-terminals")
    from firstpath.simulation.mock_device import MockDevice, Walk

    options.check_outputs([output], [])
    walk, stop_event = Walk(device, tags=tags, rate_hz=rate_hz, seed=seed), threading.Event()
    with (
        device_options.handle_stop_signals(stop_event.set),
        tempfile.TemporaryDirectory(prefix="firstpath-") as directory,
        MockDevice(device) as mock_device,
    ):
        anchors_path = output or Path(directory, "anchors.csv")
        _write_anchors(anchors_path, walk.anchors)
        arguments = [
            mock_device.port,
            "--device",
            device,
            "--anchors",
            anchors_path,
            "--height",
            walk.height_m,
        ]
        run_command = shlex.join(["firstpath", "run", *map(str, arguments)])
        print_message(f"A simulated {device} device is running. In another terminal:\n\n    {run_command}\n")
        click.echo(mock_device.port)
        for _ in mock_device.send_walk(walk):
            if stop_event.is_set():
                break
