"""`async for` on a gateway: a thread reads, so that a busy event loop never delays the time stamps."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Generator

from firstpath.gateway.sources.multiplexer import SourceMultiplexer
from firstpath.io.sinks.queue_worker import CONGESTED_FRACTION, MAX_QUEUED_FIXES

MAX_ITEMS_PER_TURN = 256  # of the event loop
CLOSE_TIMEOUT_S = 1.0

log = logging.getLogger("firstpath.gateway")


async def iter_in_thread[T](batches: Generator[list[T]], multiplexer: SourceMultiplexer) -> AsyncIterator[T]:
    """Yield the items of `batches`. Replays wait for the consumer; of live fixes, the newest are kept."""
    loop, is_notified = asyncio.get_running_loop(), asyncio.Event()
    queue: deque[T] = deque(maxlen=MAX_QUEUED_FIXES)
    is_cancelled, is_finished = threading.Event(), threading.Event()
    errors: list[Exception] = []

    def send_notification() -> None:
        with contextlib.suppress(RuntimeError):  # the event loop is closed
            loop.call_soon_threadsafe(is_notified.set)

    def read_batches() -> None:
        dropped_count = 0
        try:
            with contextlib.closing(batches):
                for batch in batches:
                    if is_cancelled.is_set():
                        break
                    if (excess := len(queue) + len(batch) - MAX_QUEUED_FIXES) > 0:
                        if not dropped_count:
                            log.warning("The consumer is too slow; dropping the oldest fixes.")
                        dropped_count += excess
                    queue.extend(batch)
                    multiplexer.is_paused = len(queue) > CONGESTED_FRACTION * MAX_QUEUED_FIXES
                    if batch:
                        send_notification()
        except Exception as error:
            errors.append(error)
        finally:
            if dropped_count:
                log.warning("Dropped %d fixes that were not consumed in time.", dropped_count)
            is_finished.set()
            send_notification()

    threading.Thread(target=read_batches, name="firstpath-gateway", daemon=True).start()
    try:
        while not is_finished.is_set() or queue:
            await (asyncio.sleep(0) if queue else is_notified.wait())
            is_notified.clear()
            for _ in range(min(len(queue), MAX_ITEMS_PER_TURN)):
                yield queue.popleft()
    finally:
        is_cancelled.set()
        await asyncio.to_thread(is_finished.wait, CLOSE_TIMEOUT_S)  # so that the ports can be opened again
    if errors:
        raise errors[0]
