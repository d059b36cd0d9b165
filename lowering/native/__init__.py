"""The thread pool, the launcher and the C library, in LLVM IR."""
