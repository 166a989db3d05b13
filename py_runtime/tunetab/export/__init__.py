"""A trained adapter as files that other programs run, written and checked on either host."""
