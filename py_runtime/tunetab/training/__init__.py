"""The trainer, its objectives and optimiser, and jobs."""
