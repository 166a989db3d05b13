"""Hugging Face's config and tokenizer from a GGUF model's metadata. `export` has the reverse."""
