"""The pretend GPU that torch and CuPy see."""
