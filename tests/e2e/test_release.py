"""What users get: the wheel, and docs that match the program."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_command_reference_is_current():
    script = ROOT / "docs/make_cli_reference.py"
    generated = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert generated == (ROOT / "docs/cli.md").read_text(), "run: make docs"


def test_the_wheel_ships_the_hooks_and_claims_only_gitbus_names(scratch):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        assert all(name.startswith("gitbus") for name in wheel.namelist())
        wheel.extractall(scratch / "site")

    program = "import gitbus, gitbus.cli; print(gitbus.__file__, flush=True); gitbus.cli.main()"
    for words in (["hub", "create", "hub.git"], ["init", "--remote", "hub.git"]):
        environment = {**os.environ, "PYTHONPATH": str(scratch / "site")}
        done = subprocess.run([sys.executable, "-c", program, *words], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith(str(scratch / "site"))
    assert (scratch / "hub.git/hooks/post-receive").read_bytes() == (ROOT / "hooks/post-receive").read_bytes()
