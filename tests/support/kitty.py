"""A real kitty on a display of its own, drawn in software, and a stand-in for a runtime to run in a terminal."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from support.harness import eventually
from support.servers import program

CONTROL = ("-o", "allow_remote_control=socket-only")


def line_reader(scratch, prompt="> "):
    """The words of a program that passes for Gemini CLI, and a function that returns the lines typed into it."""
    path, lines = scratch / "bin/gemini", scratch / "lines"
    path.parent.mkdir(exist_ok=True)
    lines.touch()
    loop = f"while True: print(input({prompt!r}), file=open('{lines}', 'a'), flush=True)"
    path.write_text(f"#!{sys.executable}\nprint('ready')\n{loop}\n")
    path.chmod(0o755)
    return str(path), lambda: lines.read_text().splitlines()


class Kitty:
    """A context manager. `prefix` runs it somewhere else, such as in a Lab."""

    def __init__(self, root, prefix=(), env=None):
        self.socket, self._log = f"unix:{root}/kitty", root / "kitty.log"
        self._prefix, self._env = list(prefix), dict(env or os.environ)
        self._process = None

    def __enter__(self):
        words = [*self._prefix, program("Xvfb"), "-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix", "-noreset"]
        with self._log.open("a") as log:
            self._display = subprocess.Popen(words, env=self._env, stdout=subprocess.PIPE, stderr=log, text=True)
        number = self._display.stdout.readline().strip()
        assert number, self._log.read_text()
        self._env |= {"DISPLAY": f":{number}", "LIBGL_ALWAYS_SOFTWARE": "1", "LANG": "C.UTF-8"}
        return self

    def __exit__(self, *_):
        with ExitStack() as last:
            last.callback(self._display.communicate)
            last.callback(self._display.terminate)
            self.quit()

    def start(self, *words, env=None, cwd=None, size=(40, 12), options=None):
        """Without `options`, its remote control is on, at `socket`."""
        quiet = ("remember_window_size=no", "cursor_blink_interval=0", "font_size=6", "repaint_delay=200")
        sized = (f"initial_window_width={size[0]}c", f"initial_window_height={size[1]}c")
        control = [*CONTROL, f"--listen-on={self.socket}"] if options is None else options
        settings = [word for setting in (*quiet, *sized) for word in ("-o", setting)]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [*self._prefix, program("kitty"), *settings, *control, *map(str, words)],
                env={**self._env, **(env or {})},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def quit(self):
        if self._process and self._process.poll() is None:
            for process in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.terminate()
            self._process.wait()

    def __call__(self, *words, check=True):
        command = [program("kitty"), "@", f"--to={self.socket}", *map(str, words)]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=check).stdout

    def screen(self, window=1):
        assert self._process.poll() is None, self._log.read_text()
        return self("get-text", f"--match=id:{window}", check=False)

    def shows(self, text, window=1):
        with suppress(AssertionError):
            return eventually(lambda: text in self.screen(window))
        raise AssertionError(f"{text!r} never appeared on:\n{self.screen(window)}")

    def send(self, text, window=1):
        self("send-text", f"--match=id:{window}", text)

    def type(self, text, window=1):
        self.send(text, window)
        self.shows(text, window)
