"""From logits to a token: on the GPU where it can be, else on the host over the likeliest few."""
