"""Chooses a strategy for each op, and emits nothing."""
