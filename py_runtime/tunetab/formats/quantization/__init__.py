"""Makes quantised weights, in the block types of GGUF."""
