"""A GGUF file as the Hugging Face model that it was converted from."""
