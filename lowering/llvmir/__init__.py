"""Writes LLVM IR as text."""
