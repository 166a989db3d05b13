"""The base model against an adapter, on rows of data."""
