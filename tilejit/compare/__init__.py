"""Compares two kernels: by their data flow, and by running both."""
