"""cuTile Rust: running its programs, reading its kernels, and translating to it."""
