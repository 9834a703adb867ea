"""A source of packets from any number of senders, each with its own decoder and clock: UDP or MQTT."""

from firstpath.gateway.clocks import LiveClock
from firstpath.gateway.sources.base import SAMPLE_BYTES, Source, SourceConfig, make_channel
from firstpath.gateway.sources.channels import Channel, ChannelMerger
from firstpath.io.devices.base import DEFAULT_TAG_ID, Decoder, RangeMessage
from firstpath.io.transports.base import PacketTransport

MAX_SENDERS = 4096  # beyond this, the least recent sender's decoder and clock are discarded


class PacketSource(Source):
    transport: PacketTransport

    def __init__(
        self, config: SourceConfig, transport: PacketTransport, merger: ChannelMerger | None
    ) -> None:
        super().__init__(config, transport, merger)
        self._channels: dict[object, Channel] = {}  # by sender, least recent first
        self._evicted_error_count = 0

    @property
    def decoders(self) -> list[Decoder]:
        return [channel.decoder for channel in list(self._channels.values())]  # also from other threads

    @property
    def error_count(self) -> int:
        return super().error_count + self._evicted_error_count

    def read_messages(self, max_bytes: int, backlog_since_s: float | None = None) -> list[RangeMessage]:
        all_messages = []
        for sender, origin, payload, arrival_s in self.transport.read(max_bytes):
            channel = self._channels.pop(sender, None) or self._make_channel(origin)
            self._channels[sender] = channel
            messages = channel.decoder.feed(payload)
            if channel.decoder.pending:  # the last line of a packet needs no line ending
                messages += channel.decoder.flush()
            if not messages:
                self._sample = payload[-SAMPLE_BYTES:]
                continue
            if backlog_since_s is None:
                channel.clock.assign_times(messages, arrival_s)
            else:
                channel.clock.assign_backlog_times(messages, arrival_s, backlog_since_s)
            self.message_count += len(messages)
            if self._merger:
                messages = self._merger.prepare_messages(channel, messages, arrival_s)
            all_messages += messages
        return all_messages

    def _make_channel(self, origin: str) -> Channel:
        if self._channels and not self._merger:
            self._merger = ChannelMerger(is_live=True)
        if len(self._channels) >= MAX_SENDERS:
            self._evicted_error_count += self._channels.pop(next(iter(self._channels))).decoder.error_count
        name = self.transport.name
        channel = make_channel(self.config, f"{origin} on {name}" if origin else name, LiveClock)
        if not (self.config.tag or channel.decoder.IS_USER_DEFINED) and (origin or not self._is_only_source):
            channel.decoder.default_tag = f"{DEFAULT_TAG_ID}@{origin or name}"  # each device has its own tag
        return channel
