"""Everything that touches the remote. None of it holds up a send."""
