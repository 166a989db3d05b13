"""`python -m tunetab_server` is the `tunetab` command."""

import sys

from tunetab_server.cli import main

sys.exit(main())
