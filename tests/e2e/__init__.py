"""A package, so that its modules can share a browser and a tab."""
