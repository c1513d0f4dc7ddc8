"""Bounded tools for files, the shell, git and the web. Each also works alone, as a library call."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callboard.toolkit.bounds import SECRETS
    from callboard.toolkit.build import build_tools
    from callboard.toolkit.diff import create_unified_diff, diff_files
    from callboard.toolkit.discovery import ToolDiscoveryExecutor
    from callboard.toolkit.editing import Edit
    from callboard.toolkit.git import GitAdapter
    from callboard.toolkit.packs import ToolkitPackBundle, tool_snapshot
    from callboard.toolkit.process import ProcessResult, ProcessRunner
    from callboard.toolkit.read_tools import WorkspaceReadExecutor, WorkspaceSearchExecutor
    from callboard.toolkit.reading.ocr import OcrEngine, TesseractOcr
    from callboard.toolkit.reading.page import (
        ReadPage,
        WorkspaceArchiveMetadata,
        WorkspaceDocumentMetadata,
        WorkspaceFileKind,
        WorkspaceMediaMetadata,
        WorkspaceReadDetection,
        WorkspaceReaderStep,
    )
    from callboard.toolkit.reading.reader import Reader
    from callboard.toolkit.reading.source import ReadSource
    from callboard.toolkit.resources import ResourceReaderExecutor
    from callboard.toolkit.scripts import load_script_tools
    from callboard.toolkit.shell import ShellExecutor
    from callboard.toolkit.web import WebFetchExecutor
    from callboard.toolkit.workspace import BoundedWorkspace
    from callboard.toolkit.write_tools import WorkspaceEditExecutor, WorkspaceWriteExecutor

__all__ = [
    "SECRETS",
    "BoundedWorkspace",
    "Edit",
    "GitAdapter",
    "OcrEngine",
    "ProcessResult",
    "ProcessRunner",
    "ReadPage",
    "ReadSource",
    "Reader",
    "ResourceReaderExecutor",
    "ShellExecutor",
    "TesseractOcr",
    "ToolDiscoveryExecutor",
    "ToolkitPackBundle",
    "WebFetchExecutor",
    "WorkspaceArchiveMetadata",
    "WorkspaceDocumentMetadata",
    "WorkspaceEditExecutor",
    "WorkspaceFileKind",
    "WorkspaceMediaMetadata",
    "WorkspaceReadDetection",
    "WorkspaceReadExecutor",
    "WorkspaceReaderStep",
    "WorkspaceSearchExecutor",
    "WorkspaceWriteExecutor",
    "build_tools",
    "create_unified_diff",
    "diff_files",
    "load_script_tools",
    "tool_snapshot",
]
_MODULES = {
    "bounds": "SECRETS",
    "build": "build_tools",
    "diff": "create_unified_diff diff_files",
    "discovery": "ToolDiscoveryExecutor",
    "editing": "Edit",
    "git": "GitAdapter",
    "packs": "ToolkitPackBundle tool_snapshot",
    "process": "ProcessResult ProcessRunner",
    "read_tools": "WorkspaceReadExecutor WorkspaceSearchExecutor",
    "reading.ocr": "OcrEngine TesseractOcr",
    "reading.page": "ReadPage WorkspaceArchiveMetadata WorkspaceDocumentMetadata WorkspaceFileKind "
    "WorkspaceMediaMetadata WorkspaceReadDetection WorkspaceReaderStep",
    "reading.reader": "Reader",
    "reading.source": "ReadSource",
    "resources": "ResourceReaderExecutor",
    "scripts": "load_script_tools",
    "shell": "ShellExecutor",
    "web": "WebFetchExecutor",
    "workspace": "BoundedWorkspace",
    "write_tools": "WorkspaceEditExecutor WorkspaceWriteExecutor",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
