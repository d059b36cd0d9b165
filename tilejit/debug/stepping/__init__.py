"""Shows an interpreted kernel to debuggers and to coverage.py, as the Python that it came from."""
