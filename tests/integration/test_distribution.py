"""gitbus as a user installs it: from a wheel or a git URL, outside the checkout.

An installation is slow, so the Makefile has one Python take the wheel and the newest take the git URL.
"""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
import venv
from pathlib import Path
from urllib.parse import urljoin

import pytest

from support.gateway import MCP_HEADERS
from support.harness import git
from support.hooking import ProcessSession, context
from support.processes import started
from support.servers import program
from support.webpage import Page

ROOT = Path(__file__).parents[2]
# pip needs the user's own settings to find an index, and tests replace HOME.
PIP_ENVIRONMENT = dict(os.environ)


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def wheel(scratch):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=ROOT)
    return next(scratch.glob("*.whl"))


def git_url(scratch):
    """The working tree, so that a change is tested before it is committed."""
    for name in filter(lambda name: (ROOT / name).exists(), git(ROOT, "ls-files", "-co", "--exclude-standard").split()):
        (scratch / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, scratch / "source" / name)
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        git(scratch / "source", *words)
    return f"git+{(scratch / 'source').as_uri()}"


def install(source, directory):
    """Return the folder of programs of a new virtual environment. Python compiles only what the test imports."""
    venv.create(directory, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", directory / "bin/python"]
    run(*pip, "install", "--quiet", "--no-compile", source, env=PIP_ENVIRONMENT)
    return directory / "bin"


def fetch(url, body=None, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, body and json.dumps(body).encode(), headers)) as response:
        return response.read().decode()


def check_setup(user, shop):
    """The hook that `setup` installs names a session after its worktree."""
    user.run("setup", "--yes", "--runtime", "codex", cwd=shop)
    [group] = json.loads((Path.home() / ".codex/hooks.json").read_text())["hooks"]["SessionStart"]
    with ProcessSession(user, "s1", "codex", cwd=shop) as session:
        status, stdout, stderr = session.execute(
            ["sh", "-c", group["hooks"][0]["command"]], session.event("SessionStart")
        )
        assert (status, stderr) == (0, "") and "shop" in context(stdout)
        assert "shop" in [agent["name"] for agent in user.json("agents")]


def check_gateway(user):
    user.run("join", "cloud")
    bearer = f"Bearer {user.text('token', 'create', 'cloud')}"
    with started(user, "serve", "--port", 0) as gateway:
        url = gateway.stdout.readline().decode().strip()
        fetch(f"{url}/v1/publish", {"to": "shop", "body": "Sent over HTTP"}, Authorization=bearer)
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        assert '"publish"' in fetch(f"{url}/mcp", listing, Authorization=bearer, **MCP_HEADERS)


def check_page(user):
    """It shows the gateway's message, and its scripts and styles were installed too."""
    with started(user, "web") as web:
        url = web.stdout.readline().decode().strip()
        page = Page(fetch(url.replace("/?", "/threads?")))
        assets = [element.get("src") or element["href"] for tag, element in page.elements if tag in ("script", "link")]
        assert "Sent over HTTP" in page.words and assets
        assert all(fetch(urljoin(url, asset)) for asset in assets)


def check_files(programs):
    listing = "from importlib.metadata import files; print(*files('gitbus'))"
    files = [name for name in run(programs / "python", "-c", listing).split() if not name.startswith("..")]
    assert all(name.startswith("gitbus") for name in files)
    packages = ("gitbus", "gitbus_notify", "gitbus_process", "gitbus_registry")
    assert {f"{package}/py.typed" for package in packages} <= set(files)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("source", "place"), [(wheel, "with spaces"), (git_url, "venv")], ids=["wheel", "git_url"])
def test_an_installed_copy_runs(world, scratch, monkeypatch, source, place):
    user = world.blank("user")
    user.programs = install(source(scratch), scratch / place)
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{user.programs}:{Path(program('git')).parent}:/bin")

    assert "all verified" in user.text("demo")
    assert "opencode" in user.text("runtimes")
    git(scratch, "init", "shop")
    check_setup(user, scratch / "shop")
    check_gateway(user)
    check_page(user)
    check_files(user.programs)
