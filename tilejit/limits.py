"""The stated limits. docs/debugging.md lists them for users."""

TILE_ELEMENTS = 1 << 24
RANK = 64
NESTING = 64
FILE_BYTES = 256 << 20
SCRATCH_BYTES = 2 << 30
GRID_AXIS = (1 << 24) - 1
GRID_BLOCKS = 1 << 62
THREADS = 256
PRINT_WIDTH = 4096
PACK_CACHE_BYTES = 256 << 20
DISK_CACHE_BYTES = 512 << 20
SIGNATURES_KEPT = 1024  # for each cuTile kernel
REPEATS_KEPT = 512  # launches on its quick path, for each combination of argument types
