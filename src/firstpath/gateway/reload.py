"""Loads a service's anchors and model from their files: at the start, and again on request."""

import logging
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.errors import InputError
from firstpath.error_models.model import Model, load
from firstpath.gateway.loop import Gateway

_READ_ANCHORS_SCRIPT = """
import pickle, sys
from firstpath.core.errors import InputError
from firstpath.io.tables.anchors import read_anchors
try:
    result = read_anchors(sys.argv[1])
except (InputError, OSError) as error:
    result = error
pickle.dump(result, sys.stdout.buffer)
"""

log = logging.getLogger("firstpath.gateway")


def read_anchors_in_subprocess(path: Path) -> AnchorMap:
    """The table library would otherwise stay resident, as a fifth of the gateway's memory."""
    command = [sys.executable, "-P", "-c", _READ_ANCHORS_SCRIPT, str(path)]
    child = subprocess.run(
        command, capture_output=True, close_fds=False, check=False
    )  # `path` may be /dev/fd/N
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"{path} could not be read (exit code {child.returncode}): {cause}")
    result = pickle.loads(child.stdout)
    if isinstance(result, Exception):
        raise result
    return result


class SiteFiles:
    """The paths of the anchors and the model, either of which may be None, and a queue of reload requests."""

    def __init__(
        self, anchors_path: Path | None, model_path: Path | None, requests: SimpleQueue[None] | None = None
    ) -> None:
        self._anchors_path, self._model_path = anchors_path, model_path
        self._requests = requests or SimpleQueue()
        self.reload_counts = {"success": 0, "failure": 0}
        self._thread: threading.Thread | None = None

    def load_site(self) -> tuple[AnchorMap | None, Model | None]:
        anchors = read_anchors_in_subprocess(self._anchors_path) if self._anchors_path else None
        return anchors, load(self._model_path) if self._model_path else None

    def start_requested_reload(self, gateway: Gateway) -> None:
        """Reload in a thread, so that reading continues. A request during a reload waits for its end."""
        if not (self._requests.empty() or (self._thread and self._thread.is_alive())):
            while not self._requests.empty():
                self._requests.get()
            self._thread = threading.Thread(target=self._reload_site, args=(gateway,), daemon=True)
            self._thread.start()

    def _reload_site(self, gateway: Gateway) -> None:
        try:
            gateway.reconfigure(*self.load_site())
        except (InputError, OSError) as error:
            self.reload_counts["failure"] += 1
            log.warning("The reload failed, so the previous anchors and model stay in use: %s", error)
        else:
            self.reload_counts["success"] += 1
