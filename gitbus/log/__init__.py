"""The open bus: its branches, the index over them, and the one path by which both change."""
