"""From command-line text to a launch, and from its results to text."""
