"""CUDA Tile C++, compiled to Tile IR by NVIDIA's NVRTC."""
