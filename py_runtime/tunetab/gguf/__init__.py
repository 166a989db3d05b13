"""The metadata of a GGUF model and Hugging Face's config and tokenizer, each from the other."""
