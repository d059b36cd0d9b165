"""Compiles, caches and loads machine code."""
