"""Compares two kernels by their data flow."""
