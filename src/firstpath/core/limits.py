"""Size limits, above which input is rejected. docs/formats.md lists them for users."""

MAX_ANCHORS = 64  # in one round; the kernels keep a round on the stack
MAX_TAPS = 16_384
MAX_LINE_BYTES = 1 << 20
MAX_TAGS = 100_000  # tracked at once
MAX_MODEL_BYTES = 64 << 20
