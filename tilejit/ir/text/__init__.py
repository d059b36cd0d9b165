"""Tile IR as text."""
