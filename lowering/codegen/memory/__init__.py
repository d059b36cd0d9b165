"""Loads, stores, atomics and bounds."""
