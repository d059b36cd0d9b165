"""The devices, streams, events, allocations and copies of `cuda.bindings` and `cuda.core`."""
