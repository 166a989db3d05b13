"""Fixed models for other people: what a static site holds, and a shared server serves."""
