"""Tools that build a function, or make one from another."""
