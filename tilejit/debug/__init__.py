"""Deep checks and traces, on top of the interpreter."""
