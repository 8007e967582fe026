"""An interactive shell on a terminal, on a machine with a host name of its own."""

import os
import pty
import re
import select
import subprocess
import termios
import time
from contextlib import suppress

import psutil

from support.servers import program

_PROMPT = re.compile(r"<exit (\d+) in (.*)>$")
_QUESTION = re.compile(r"\[[yY]/[nN]\]: \Z")
_ERASED_LINE = re.compile(r"^.*\n.*?\x1b\[1A\x1b\[2K", re.MULTILINE)
_STYLE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\x1b\]8;.*?\x1b\\")


class Terminal:
    def __init__(self, host, directory, env):
        self._keyboard, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (100, 200))
        modes = termios.tcgetattr(theirs)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        shell = f"{program('hostname')} {host} && PS1='<exit $? in $PWD>' exec bash --norc --noediting +o history -i"
        self._shell = subprocess.Popen(
            [program("setsid"), "--ctty", program("unshare"), "--uts", *as_user, "sh", "-c", shell],
            cwd=directory,
            env=env,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self._received = b""
        self.finish()

    def type(self, line):
        self._received = b""
        os.write(self._keyboard, f"{line}\n".encode())

    def screen(self, wait_s=0):
        """What has been printed since the last command was typed, without styles and overwritten lines."""
        while select.select([self._keyboard], [], [], wait_s)[0]:
            self._received += os.read(self._keyboard, 65536)
            wait_s = 0
        text = self._received.decode(errors="replace")
        while _ERASED_LINE.search(text):
            text = _ERASED_LINE.sub("", text, count=1)
        text = _STYLE.sub("", text)
        return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))

    def finish(self, answers=()):
        """Answer the command's questions and wait for the next prompt. Returns its exit code and output."""
        answers, deadline = list(answers), time.monotonic() + 90
        while not (prompt := _PROMPT.search(screen := self.screen(wait_s=1))):
            assert time.monotonic() < deadline, f"It hangs, after:\n{screen}"
            if _QUESTION.search(screen):
                assert answers, f"The page does not answer:\n{screen}"
                self._received += b"\n"
                os.write(self._keyboard, f"{answers.pop(0)}\n".encode())
        self.directory = prompt[2]
        return int(prompt[1]), screen[: prompt.start()]

    def close(self):
        """Press Ctrl-C, and close the window."""
        running = psutil.Process(self._shell.pid).children()
        os.write(self._keyboard, b"\x03")
        for process in psutil.wait_procs(running, timeout=30)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._shell.kill()
        self._shell.wait()
        os.close(self._keyboard)
