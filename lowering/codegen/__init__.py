"""Follows the schedule, and writes LLVM IR."""
