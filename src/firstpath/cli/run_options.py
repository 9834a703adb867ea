"""Parsing of the options of `firstpath run`, from the command line and from a TOML file."""

import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from firstpath.gateway.sources.base import SourceConfig
    from firstpath.io.sinks.recording_file import Rotation

DEFAULT_METRICS_HOST = "127.0.0.1"
BYTES_PER = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
SECONDS_PER = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
SOURCE_KEYS = {"address": "address", "device": "device", "baud": "baud", "rate": "rate_hz", "tag": "tag"}


def parse_metrics_address(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> tuple[str, int] | None:
    if value is None:
        return None
    host, _, port = value.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise click.BadParameter(f"PORT must be in [0, 65535]; got {port!r}")
    return host.strip("[]") or DEFAULT_METRICS_HOST, int(port)


def parse_rotation(ctx: click.Context, param: click.Parameter, value: str | None) -> Rotation | None:
    if value is None:
        return None
    from firstpath.io.sinks.recording_file import Rotation

    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(\w+)", value)
    number, unit = (float(match[1]), match[2]) if match else (0.0, "")
    if not (number and unit in BYTES_PER | SECONDS_PER):
        raise click.BadParameter(
            f"give a positive number and one of {', '.join(BYTES_PER | SECONDS_PER)}; got {value!r}"
        )
    return (
        Rotation(max_bytes=number * BYTES_PER[unit])
        if unit in BYTES_PER
        else Rotation(max_age_s=number * SECONDS_PER[unit])
    )


def make_source_configs(sources: tuple[Any, ...], **values_by_key: tuple[Any, ...]) -> list[SourceConfig]:
    """Give each source its options, each of which has no value, one for all sources, or one for each."""
    from firstpath.gateway.sources.base import SourceConfig

    if not sources:
        raise click.UsageError("give at least one SOURCE, or `sources` in --config")
    tables = [dict(source) if isinstance(source, dict) else {"address": source} for source in sources]
    for key, values in values_by_key.items():
        if len(values) not in (0, 1, len(tables)):
            raise click.UsageError(
                f"give --{key} once, or once for each of the {len(tables)} sources; got {len(values)}"
            )
        for table, value in zip(tables, values * len(tables), strict=False):
            table.setdefault(key, value)
    if any("device" not in table for table in tables):
        raise click.UsageError("Missing option '--device': every source needs one")
    return [SourceConfig(**{SOURCE_KEYS[key]: value for key, value in table.items()}) for table in tables]


def load_config_file(ctx: click.Context, param: click.Parameter, path: Path | None) -> None:
    """Make the file's values the defaults of the other options. Its paths are relative to its directory."""
    if path is None:
        return
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not valid TOML: {error}") from None
    parameters = {p.opts[0].removeprefix("--"): p for p in ctx.command.params if p is not param}
    ctx.default_map = {}
    for name, value in config.items():
        key = name.replace("_", "-")
        if key not in parameters:
            raise click.BadParameter(
                f"{path} has the unknown key {key!r}; the keys are {', '.join(parameters)}"
            )
        ctx.default_map[str(parameters[key].name)] = _convert_value(parameters[key], value, path)


def _convert_value(param: click.Parameter, value: Any, path: Path) -> Any:
    """Convert a TOML value to what the command line would have given."""
    items = value if isinstance(value, list) else [value]
    if param.name == "sources":
        return [_convert_source(item, path) for item in items]
    if param.name == "height" and isinstance(value, dict):
        return [f"{tag}={z}" for tag, z in value.items()]
    if param.multiple:
        return [str(item) for item in items]
    if param.name == "bounds":
        return ",".join(map(str, items))
    if isinstance(value, list | dict):
        raise click.BadParameter(
            f"{path}: {param.opts[0].removeprefix('--')} must be a single value; got {value!r}"
        )
    return path.parent / str(value) if isinstance(param.type, click.Path) else str(value)


def _convert_source(source: Any, path: Path) -> dict[str, Any]:
    table = source if isinstance(source, dict) else {"address": source}
    if not (isinstance(address := table.get("address"), str) and table.keys() <= SOURCE_KEYS.keys()):
        keys = ", ".join(SOURCE_KEYS)
        raise click.BadParameter(
            f"{path}: a source must be an address, or a table of {keys}; got keys {list(table)}"
        )
    is_file = "://" not in address and address != "-" and (path.parent / address).exists()
    return table | {"address": str(path.parent / address) if is_file else address}
