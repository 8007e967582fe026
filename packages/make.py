"""Writes the packages in this folder, and the files that list them, from the runtimes' manifests."""

import os
import shutil
from pathlib import Path

from gitbus.install import packaging
from gitbus_registry import runtimes

repository = Path(__file__).resolve().parents[1]
os.environ["XDG_CONFIG_HOME"] = os.devnull  # no manifest of the user's may change them
for folder in (repository / packaging.FOLDER).glob("*/"):
    shutil.rmtree(folder)
for name in runtimes.names():
    for path, text in packaging.build(runtimes.load(name), repository).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
