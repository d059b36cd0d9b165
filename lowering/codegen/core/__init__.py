"""What every rule uses: the context, loop nests and prefetches."""
