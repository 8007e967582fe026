"""Verdicts on commits. They depend on the commits alone, so every machine reaches the same ones."""
