"""One module a subcommand, each with `HELP`, `add_arguments(parser)` and `run(args)`.

Modules whose name starts with an underscore are not subcommands.
"""
