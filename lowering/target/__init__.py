"""The CPU that code is written for."""
