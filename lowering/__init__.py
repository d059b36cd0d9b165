"""Tile IR to LLVM IR. Internal."""
