"""Exchanging commits with the remote: fetching, pushing, pacing both, and changing ledgers. No send waits for it."""

import logging

# `init` and `connect` sync with no log file, and report a failure themselves.
logging.getLogger(__name__).addHandler(logging.NullHandler())
