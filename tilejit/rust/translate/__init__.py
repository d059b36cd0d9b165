"""From Tile IR to cuTile Rust that people can keep."""
