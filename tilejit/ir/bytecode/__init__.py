"""Tile IR as bytecode."""
