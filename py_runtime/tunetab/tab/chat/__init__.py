"""The Chat view."""
