"""Real programs that tests need."""

import os
import shutil

import pytest


def missing(what, how):
    """Skip the test, or fail it in CI, where every part must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing. Install it with: {how}")


def need(program, how):
    return shutil.which(program) or missing(program, how)
