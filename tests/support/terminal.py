"""A command in a real pseudo-terminal of 80 columns, and the screen that it draws."""

import os
import pty
import select
import subprocess
import termios

import pyte

from .waiting import until


class Terminal:
    def __init__(self, command, cwd, env):
        self._screen = pyte.Screen(80, 60)
        self._stream = pyte.ByteStream(self._screen)
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (60, 80))
        env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")} | {
            "TERM": "xterm"
        }
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *command],
            cwd=cwd,
            env=env,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)

    def text(self):
        try:
            while select.select([self._ours], [], [], 0)[0]:
                self._stream.feed(os.read(self._ours, 1 << 16))
        except OSError:  # the command has ended
            pass
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def expect(self, text):
        try:
            until(lambda: text in self.text(), text)
        except AssertionError as error:
            raise AssertionError(self.text()) from error

    def type(self, text):
        os.write(self._ours, text.encode())

    def finish(self, code=0):
        until(lambda: (self.text(), self.process.poll())[1] is not None, "the command to end")
        text = self.text()
        os.close(self._ours)
        assert self.process.returncode == code, text
        return text
