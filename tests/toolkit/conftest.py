import pytest

from callboard.core.tools.context import ToolContext
from callboard.toolkit import BoundedWorkspace, build_tools


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.fixture
def workspace(root):
    return BoundedWorkspace(root)


@pytest.fixture
def put(root):
    def put(name, data=""):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return put


@pytest.fixture
def tools(workspace):
    return {tool.definition.name: tool for tool in build_tools(workspace)}


@pytest.fixture
def call(tools):
    async def call(name, using=None, /, **arguments):
        return await tools[name].execute(tools[name].validate(arguments), using or ToolContext())

    return call
