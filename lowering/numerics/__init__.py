"""One op on one vector."""
