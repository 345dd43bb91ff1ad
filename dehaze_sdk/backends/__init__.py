"""One short file for each inference library, and the CUDA plumbing that they share."""
