"""The commands, one file each. Internal: only the command line is public."""
