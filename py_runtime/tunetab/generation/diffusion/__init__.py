"""Block diffusion: a canvas of tokens is refined as a whole, and then joins the prompt."""
