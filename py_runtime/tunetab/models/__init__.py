"""Model configs, weights, the decoder and LoRA."""
