"""`python -m app.get_redis FOLDER` puts a redis-server in FOLDER/bin, unless PATH has one."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def run(*command: str) -> bool:
    print(f"  {shlex.join(command)}", flush=True)
    return subprocess.run(command).returncode == 0


def from_conda_forge(folder: Path) -> bool:
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if conda is None:
        return False
    print(f"Installing it from conda-forge into {folder}:")
    channel = ("--override-channels", "-c", "conda-forge")
    return run(conda, "create", "-q", "-y", "-p", str(folder), *channel, "redis-server")


def from_homebrew(_folder: Path) -> bool:
    if not shutil.which("brew"):
        return False
    print("Installing it with Homebrew:")
    return run("brew", "install", "redis")


def from_apt(folder: Path) -> bool:
    sudo = ("sudo",) if os.geteuid() else ()
    if not all(map(shutil.which, ("apt-get", *sudo))):
        return False
    # Debian's server is a link to this program. Its own package would also start a service.
    program = Path("/usr/bin/redis-check-rdb")
    print(f"Installing redis-tools with apt, which starts no service, and linking it in {folder}:")
    if not program.exists():
        run(*sudo, "apt-get", "update", "-qq")
        run(*sudo, "apt-get", "install", "-qq", "-y", "redis-tools")
    if not program.exists():
        return False
    link = folder / "bin" / "redis-server"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(program)
    return True


def main(folder: Path) -> None:
    if any(map(shutil.which, ("redis-server", "valkey-server", folder / "bin" / "redis-server"))):
        return
    print("There is no redis-server on PATH.")
    if not any(source(folder) for source in (from_conda_forge, from_homebrew, from_apt)):
        sys.exit(
            "It could not be installed with conda, Homebrew or apt. "
            "Install Redis 7 or newer, or Valkey, and run this again."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
