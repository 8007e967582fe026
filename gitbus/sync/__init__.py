"""Everything that touches the remote. None of it holds up a send."""

import logging

# `init` and `connect` sync with no log file, and report a failure themselves.
logging.getLogger(__name__).addHandler(logging.NullHandler())
