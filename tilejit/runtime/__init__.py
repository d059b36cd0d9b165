"""Compiles, binds and launches kernels. Internal."""
