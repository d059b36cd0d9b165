"""What a cuTile Rust program finds under `tilejit exec`, in place of a driver and a toolkit."""
