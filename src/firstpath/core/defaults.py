"""Defaults that `--help` shows, in a module of their own so that it does not import Numba."""

ROUND_WINDOW_S = 0.5  # the slowest devices, at ten ranges a second, need this long for one cycle of anchors
MAX_ACCELERATION_M_S2 = 20.0  # a sprinter's sharp turn
