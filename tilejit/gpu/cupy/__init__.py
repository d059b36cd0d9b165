"""A `cupy` and a `cupyx` backed by NumPy, for where the real ones cannot run."""
