"""The New run view."""
