"""Our CPU kernels: Python that LLVM compiles for the graph at hand. See docs/kernels.md."""
