"""A bounded queue with a thread that consumes it, so that a slow sink never blocks the reader."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

MAX_QUEUED_FIXES = 10_000
CONGESTED_FRACTION = 0.25  # replays pause here; the rest of a queue holds the fixes of any single read
POLL_INTERVAL_S = 0.05
DROP_WARNING_INTERVAL_S = 60.0

log = logging.getLogger("firstpath.gateway")


class QueueWorker[T]:
    """Calls `consume`, which may block, with up to `batch_size` items at a time.

    A full queue drops its oldest items, and logs that under `name`, unless `name` is empty.

    Attributes
    ----------
    pending_count : int
        Items that are queued or being consumed. While it is 0 the thread is idle.
    dropped_count : int
    error : Exception or None
        What `consume` raised, which ended the thread.
    """

    def __init__(self, name: str, consume: Callable[[list[T]], None], capacity: int, batch_size: int) -> None:
        self.pending_count = self.dropped_count = 0
        self.error: Exception | None = None
        self._name, self._consume, self._capacity, self._batch_size = name, consume, capacity, batch_size
        self._queue: deque[T] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._warning_due_s = 0.0
        self._thread: threading.Thread | None = None

    @property
    def is_congested(self) -> bool:
        return self.pending_count > CONGESTED_FRACTION * self._capacity

    def enqueue_items(self, items: Iterable[T]) -> list[T]:
        """Queue `items`, and return the items that were dropped for them."""
        with self._changed:
            size = len(self._queue)
            self._queue.extend(items)
            dropped = [self._queue.popleft() for _ in range(len(self._queue) - self._capacity)]
            self.pending_count += len(self._queue) - size
            self.dropped_count += len(dropped)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._process_queue, name=self._name, daemon=True)
                self._thread.start()
        if dropped and self._name and time.monotonic() >= self._warning_due_s:
            self._warning_due_s = time.monotonic() + DROP_WARNING_INTERVAL_S
            log.warning("%s is not keeping up; dropping the oldest data that waits for it.", self._name)
        return dropped

    def check_error(self) -> None:
        if self.error:
            raise self.error

    def close(self, should_give_up: Callable[[], bool]) -> None:
        """Wait until the queue is consumed or `should_give_up`, then end the thread once it is idle."""
        with self._changed:
            while self.pending_count and not (self.error or should_give_up()):
                self._changed.wait(POLL_INTERVAL_S)
            self._is_closed = True
            self._changed.notify_all()

    def _process_queue(self) -> None:
        batch: list[T] = []
        while True:
            with self._changed:
                self.pending_count -= len(batch)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue or self._is_closed)
                if self._is_closed:
                    return
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), self._batch_size))]
            try:
                self._consume(batch)
            except Exception as error:
                self.error = error
                return
