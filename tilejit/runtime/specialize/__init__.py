"""From a launch to the variant of a kernel that runs it."""
