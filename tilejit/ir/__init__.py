"""Tile IR itself: types, ops, readers, printer and verifier. Internal."""
