"""Training and export. Requires the `train` extra."""

import endoserve  # noqa: F401  (disables the runtimes' telemetry before they are imported)
