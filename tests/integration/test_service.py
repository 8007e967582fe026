"""The committer as a service of systemd or launchd."""

import os
import plistlib
import subprocess
from pathlib import Path

from support.harness import eventually
from support.servers import program


def test_systemd_accepts_the_unit_and_reads_an_awkward_home_back(world, scratch):
    machine = world.blank("laptop", scratch / '100% "odd" $HOME')
    machine.run("init")
    unit = Path(machine.json("daemon", "install")["path"])
    assert unit.parent == scratch / "home/.config/systemd/user"
    (scratch / "run").mkdir(0o700)
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(scratch / "run"), "SYSTEMD_LOG_LEVEL": "debug"}
    verify = [program("systemd-analyze"), "--user", "verify", unit]
    done = subprocess.run(verify, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0 and f"Environment: GITBUS_HOME={machine.home}\n" in done.stdout, done.stdout
    machine.run("daemon", "uninstall")
    assert not unit.exists()


def test_a_services_command_takes_over_from_a_running_committer(solo):
    agent = plistlib.loads(Path(solo.json("daemon", "install", "--manager", "launchd")["path"]).read_bytes())
    environment = {"HOME": os.environ["HOME"], **agent["EnvironmentVariables"]}
    with subprocess.Popen(agent["ProgramArguments"], env=environment) as service:
        try:
            eventually(lambda: solo.pid() == service.pid)
            solo.run("send", "bob", "x", "--as", "alice")
        finally:
            service.terminate()
    assert service.returncode == 0
