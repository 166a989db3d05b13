"""Tracing, autograd, memory planning and replay."""
