"""From Triton IR to Tile IR. It imports nothing of Triton's."""
