"""The front end for Triton. None of it loads until a program asks for the CPU."""
