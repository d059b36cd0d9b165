"""Lazy tiles, their indices and their buffers."""
