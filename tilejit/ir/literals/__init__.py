"""The values that ops hold: dense constants, the bits of floats, and print formats."""
