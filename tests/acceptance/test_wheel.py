"""The package as users get it: built, and installed outside the checkout."""

import re
import shutil
import subprocess
import sys
import urllib.request
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.terminal import ROOT, SHOP, second_shell, shell_env, terminal, wait_for_text

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, env=shell_env(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def link_dependencies(distribution, site, extras=()):
    """What pip would download, borrowed from this environment. An undeclared import then fails."""
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": x}) for x in ("", *extras)):
            found = metadata.distribution(needed.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(found.locate_file(top))
            link_dependencies(found, site, needed.extras)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout and finds nothing stale there."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    stale = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("routing", "app"):
        shutil.copytree(ROOT / name, folder / name, ignore=stale)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", "--quiet", cwd=folder)
    run(*git, "add", ".", cwd=folder)
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "-m", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(source, wheel):
    root = source / "routing"
    package = {str(p.relative_to(root)) for p in (root / "celery_allot").rglob("*") if p.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        built = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert any(name.endswith(".lua") for name in built)
    assert built == package


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_runs_a_users_task(kind, source, request, tmp_path):
    requirement = request.getfixturevalue("wheel") if kind == "wheel" else f"git+{source.as_uri()}"
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    run(*PIP, "--python", python, "install", "--no-deps", "--no-compile", requirement)
    site = next(home.glob("lib/*/site-packages"))
    link_dependencies(metadata.PathDistribution(next(site.glob("*.dist-info"))), site)
    (tmp_path / "shop.py").write_text(
        SHOP + "\n@app.task(one_per_host=True)\ndef origin():\n"
        "    import celery_allot\n    return celery_allot.__file__\n"
    )

    argv = [python, "-m", "celery", "-A", "shop", "allot", "up", "--host", "a"]
    with terminal(argv, tmp_path) as up:
        wait_for_text(up, "Ready.")
        code = "import shop; print(shop.origin.delay().get(timeout=30))"
        assert Path(second_shell(up, python, code, tmp_path)).is_relative_to(site)
        with urllib.request.urlopen(re.search(r"http://\S+/allot", up.log)[0]) as page:
            assert b"Resources" in page.read()
