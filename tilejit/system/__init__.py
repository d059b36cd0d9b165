"""Every call to the operating system from Python."""
