"""The latency peers, as programs: `python serial_peers.py echo|filterpy PORT ANCHORS HEIGHT`.

The echo process is the floor that the terminal, the scheduler and the pipe set.
"""

import json
import os
import re
import select
import sys


def run_echo(descriptor, *_):
    while select.select([descriptor], [], []):
        os.read(descriptor, 4096)
        os.write(1, b"{}\n")


def run_filterpy(descriptor, anchors_path, height_m):
    """A constant-velocity EKF on MaUWB lines, with no gate, uncertainty output or error handling."""
    import numpy as np
    from filterpy.kalman import ExtendedKalmanFilter

    anchors = np.loadtxt(anchors_path, delimiter=",", skiprows=1, usecols=(1, 2, 3))
    squared_heights, count = (anchors[:, 2] - float(height_m)) ** 2, len(anchors)
    ekf, jacobian, pattern = (
        ExtendedKalmanFilter(4, count),
        np.zeros((count, 4)),
        re.compile(rb"range:\(([\d,]+)"),
    )
    ekf.x, ekf.F = np.array([*anchors[:, :2].mean(axis=0), 0, 0]), np.eye(4) + np.eye(4, k=2) / 40
    ekf.R, ekf.Q = ekf.R / 100, ekf.Q / 100

    def predict_ranges(state):
        return np.sqrt(((state[:2] - anchors[:, :2]) ** 2).sum(axis=1) + squared_heights)

    def compute_jacobian(state):
        jacobian[:, :2] = (state[:2] - anchors[:, :2]) / predict_ranges(state)[:, None]
        return jacobian

    while select.select([descriptor], [], []):
        if match := pattern.search(os.read(descriptor, 4096)):
            ekf.predict()
            ekf.update(
                np.array([int(cm) / 100 for cm in match[1].split(b",")[:count]]),
                compute_jacobian,
                predict_ranges,
            )
            os.write(1, json.dumps({"x": ekf.x[0], "y": ekf.x[1]}).encode() + b"\n")


if __name__ == "__main__":
    program, port, *arguments = sys.argv[1:]
    {"echo": run_echo, "filterpy": run_filterpy}[program](os.open(port, os.O_RDWR | os.O_NOCTTY), *arguments)
