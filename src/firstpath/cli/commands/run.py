"""`firstpath run`: from devices to live tracks."""

import sys
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import click

from firstpath.cli import device_options, options, run_options
from firstpath.cli.tracker_options import add_tracker_options
from firstpath.io.devices.registry import DEVICES


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...", type=click.UNPROCESSED)
@click.option(
    "--config",
    type=options.FILE,
    is_eager=True,
    expose_value=False,
    callback=run_options.load_config_file,
    help="A TOML file of these options and `sources`. The command line overrides it.",
)
@click.option("--device", type=click.Choice(DEVICES), multiple=True, help="The kind of device.  [required]")
@options.anchors
@options.model
@options.tag_heights
@options.side
@options.bounds
@click.option(
    "--track/--no-track", default=True, help="Track each tag (the default), or locate each round alone."
)
@click.option("--mqtt", metavar="URL", help="Publish to mqtt://HOST[:PORT][/PREFIX], or mqtts:// for TLS.")
@click.option("--record", type=options.OUTPUT, help="Save the ranges in a new .csv or .csv.gz, for `locate`.")
@click.option(
    "--rotate",
    callback=run_options.parse_rotation,
    metavar="LIMIT",
    help="Start a new --record file, named by its time, after a size or an age such as 100MB or 1h.",
)
@click.option(
    "--metrics",
    callback=run_options.parse_metrics_address,
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics; on loopback unless HOST is given.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines on a terminal too, not the table.")
@click.option(
    "--baud", type=click.IntRange(min=1), multiple=True, metavar="N", help="[default: the device's]"
)
@options.window
@click.option(
    "--rate",
    type=options.Number(positive=True),
    multiple=True,
    help="Rounds a second in a capture or a backlog, if the device has no clock.  [default: the device's]",
)
@add_tracker_options
def command(
    sources: tuple[Any, ...],
    anchors: Path | None,
    model: Path | None,
    mqtt: str | None,
    record: Path | None,
    rotate: Any,
    metrics: tuple[str, int] | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Read devices, and give their tags' positions as they come.

    SOURCE is a serial port, a capture, - for standard input, socket://HOST:PORT, udp://HOST:PORT or
    mqtt://HOST[:PORT]/TOPIC. Give --device, --baud and --rate once for all sources, or once for each, in
    order. With no anchors known, this shows the ids and ranges that it receives. SIGHUP reloads --anchors
    and --model. For MQTT, set FIRSTPATH_MQTT_USERNAME and FIRSTPATH_MQTT_PASSWORD.
    """
    if rotate and not record:
        raise click.UsageError("--rotate needs --record")
    options.check_outputs([record], [])
    reload_requests: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
    with device_options.handle_reload_signal(lambda: reload_requests.put(None)):
        from firstpath.cli.run_job import RunJob
        from firstpath.gateway.loop import Gateway
        from firstpath.gateway.reload import SiteFiles

        source_options = {key: choices.pop(key) for key in ("device", "baud", "rate")}
        configs = run_options.make_source_configs(sources, **source_options)
        site_files = SiteFiles(anchors, model, reload_requests)
        anchor_map, loaded_model = site_files.load_site()
        RunJob(
            Gateway(configs, anchors=anchor_map, model=loaded_model, **choices),
            site_files,
            mqtt_url=mqtt,
            record_path=record,
            rotation=rotate,
            metrics_address=metrics,
            show_table=sys.stdout.isatty() and not as_json,
        ).run()
