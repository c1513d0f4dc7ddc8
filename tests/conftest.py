import os

import pytest
from hypothesis import settings

from tests.stores import address, shared_server, store  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
OTHER_PROVIDERS = ("AWS_", "AZURE_", "CLOUD_ML_", "GOOGLE_", "GEMINI_", "OPENROUTER_", "DEEPSEEK_", "MISTRAL_", "GROQ_")


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path_factory):
    """A developer's own keys and settings must not steer a test to a real provider."""
    for name in list(os.environ):
        if name.startswith(("CALLBOARD_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", *OTHER_PROVIDERS)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))  # The default journal is kept in the current folder.


def pytest_collection_modifyitems(items):
    """The tests that need a longer timeout go first, so that no core is left to finish one alone."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
