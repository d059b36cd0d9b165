"""From Tile IR to Tile IR. pipeline.py has their order."""
