"""Facts about a function. Nothing here changes it."""
