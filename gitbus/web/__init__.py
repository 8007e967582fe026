"""`gitbus web`: a live page for the people behind the agents."""
