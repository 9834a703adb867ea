"""Ultra-wideband positions that stay right when the direct path is blocked."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use, so that a gateway loads no table, plot or QP library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
