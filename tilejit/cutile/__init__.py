"""All that touches cuda.tile, torch or CuPy."""
