"""A model that the docs or the help name must be one that a reader can use today."""

import re
from typing import get_args

import pytest
from anthropic.types import Model
from openai.types import ChatModel

from callboard import Usage, create_client
from callboard.adapters.dialects import DIALECTS
from tests.commands import ROOT

HOSTED = "|".join(DIALECTS.keys() - {"ollama", "openai-chat"})
"""The names of the other two are whatever a server of one's own calls its models."""
PLACES = ("*.md", "docs/*.md", "examples/*.py", "callboard/**/*.py")


def named_models():
    texts = (file.read_text(encoding="utf-8") for place in PLACES for file in ROOT.glob(place))
    found = (re.findall(rf"(?<![\w-])(?:{HOSTED}):[a-z][\w./@-]*\w", text) for text in texts)
    return sorted({model for models in found for model in models})


def is_known(model):
    """It has a price, and if it is Anthropic's or OpenAI's, their SDK still lists it."""
    client = create_client(model, api_key="k", base_url="http://127.0.0.1:9", region="us-east-1", project="shop")
    name = re.search(r"(claude-|gpt-\d).*", model)
    listed = {each.replace(".", "-") for each in (*get_args(get_args(Model)[0]), *get_args(ChatModel))}
    is_priced = client.cost(Usage(input_tokens=1, output_tokens=1)) is not None
    return is_priced and (not name or name[0].replace(".", "-") in listed)


def test_every_model_that_is_named_is_known():
    models = named_models()
    assert {model.partition(":")[0] for model in models} == set(HOSTED.split("|"))
    assert [model for model in models if not is_known(model)] == []


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "groq:unheard-of"])
def test_a_retired_or_unknown_model_would_be_caught(model):
    assert not is_known(model)
