"""Follows a page of the docs as a reader would, on a real local cluster.

A block whose first line is `# NAME.py` or `# NAME.toml` is (a further part of) that file. Any other
Python block runs after `from APP import *`. Every command in an `sh` block must exit with 0. A
`console` block also gives what each `$ command` prints, where `...` stands for any text.
"""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from celery import _state, current_app

from celery_allot.local import LocalCluster
from tests.support.terminal import shell_env, terminal, wait_for_text

# These install or start things outside the folder, and have tests of their own.
_NOT_RUN = re.compile(r"(pip|make|git|cd|redis-server|docker|python -m (app|venv))\b")
_SERVICE = re.compile(r"celery -A \S+ (worker|flower|allot up)\b")
_FILE = re.compile(r"# (\w+\.(?:py|toml))\n")


def blocks(text: str) -> list[tuple[str, str]]:
    return re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


@contextlib.contextmanager
def follow(page: Path, folder: Path) -> Iterator[LocalCluster]:
    """Gives the cluster, still open, on which the page's `celery worker` commands were started."""
    steps, files = [], []
    for language, code in blocks(page.read_text()):
        if named := _FILE.match(code):
            files.append(folder / named[1])
            with files[-1].open("a") as file:
                file.write(f"{code}\n\n")
        elif language in ("python", "sh", "console"):
            steps.append((language, code))
    app = files[0].stem
    with contextlib.ExitStack() as stack:
        # Pages reuse names such as shop.py, and Celery gives each task to every later app.
        finalizers = _state._on_app_finalizers
        stack.callback(finalizers.intersection_update, set(finalizers))
        stack.callback(current_app._get_current_object().set_current)
        stack.callback(sys.modules.pop, app, None)
        reader = _Reader(stack.enter_context(LocalCluster(app, cwd=folder)), folder, stack)
        for language, code in steps:
            if language == "python":
                reader.run(shlex.join(["python", "-c", f"from {app} import *\n{code}"]))
            elif language == "sh":
                reader.type(code)
            else:
                reader.compare(code)
        reader.wait_for_workers()
        yield reader.cluster


class _Reader:
    def __init__(self, cluster: LocalCluster, folder: Path, stack: contextlib.ExitStack) -> None:
        self.cluster = cluster
        self._folder = folder
        self._stack = stack
        # Always some private cluster's, so that the address in a page's code is never contacted.
        self._variables = cluster.variables

    def type(self, code: str) -> None:
        """Neighbouring commands share a shell, so that one can set a variable for the next."""
        script = []
        for line in code.replace("\\\n", " ").splitlines():
            if _SERVICE.match(line):
                self.run("\n".join(script))
                script = []
                self._start([word for word in shlex.split(line, comments=True) if word != "&"])
            elif line.strip() and not _NOT_RUN.match(line):
                script.append(line)
        self.run("\n".join(script))

    def compare(self, code: str) -> None:
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
            printed = self.run(command)
            pattern = ".*".join(map(re.escape, shown.strip().split("...")))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"$ {command}\n{printed}"

    def run(self, script: str) -> str:
        if not script:
            return ""
        self.wait_for_workers()
        env = shell_env(**self._variables)
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        shell = ["sh", "-ec", f"{{\n{script}\n}} > printed 2> errors"]
        with terminal(shell, self._folder, **env) as process:
            status = process.wait(90)
        printed, errors = ((self._folder / name).read_text() for name in ("printed", "errors"))
        assert status == 0, f"$ {script}\n{printed}{errors}"
        assert "Traceback" not in errors, f"$ {script}\n{errors}"
        return printed

    def wait_for_workers(self) -> None:
        for worker in self.cluster.workers:
            worker.wait_ready()

    def _start(self, words: list[str]) -> None:
        kind, args = words[3], words[4:]
        if kind == "flower":
            self.cluster.start_flower(*args)
        elif kind == "worker":
            name = f"w@host-{len(self.cluster.workers) + 1}"
            if "-n" in args:
                name = args.pop(args.index("-n") + 1)
                args.remove("-n")
            name, _, host = name.partition("@")
            self.cluster.add_worker(host, name=name, args=args, wait=False)
            self._variables = self.cluster.variables
        else:
            (shell := self._folder / "first-shell").mkdir()
            argv = [sys.executable, "-m", *words]
            up = self._stack.enter_context(terminal(argv, shell, self._folder, **self._variables))
            wait_for_text(up, "Ready.")
            exports = re.findall(r"^export (.*)$", up.log, re.MULTILINE)
            self._variables = dict(shlex.split(line)[0].split("=", 1) for line in exports)
