"""File formats that Tunetab reads and writes."""
