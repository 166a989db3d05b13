"""Tokenizers, chat templates and datasets."""
