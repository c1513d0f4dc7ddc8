"""Checks against software that we did not write. docs/interop.md has the command."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.parts import missing, need

HERE = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--ollama", metavar="MODEL", help="a model that the Ollama at OLLAMA_HOST has pulled")


@pytest.fixture(scope="session")
def npm_program():
    """A function from a program's name to its path, once package.json is installed."""
    how = "conda install -c conda-forge nodejs=22"
    version = subprocess.check_output([need("node", how), "--version"], text=True)
    if int(version.lstrip("v").partition(".")[0]) < 22:
        missing("Node 22", how)
    flags = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run([need("npm", how), "install", *flags], cwd=HERE, check=True)
    return lambda name: shutil.which(name, path=HERE / "node_modules" / ".bin")
