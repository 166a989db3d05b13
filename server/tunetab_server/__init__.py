"""The model store, the server that hands out the page, and the command line."""
