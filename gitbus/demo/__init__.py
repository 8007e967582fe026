"""`gitbus demo`: a story told in real commands (`story.py`), on machines in a temporary directory (`stage.py`)."""
