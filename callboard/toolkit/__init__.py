"""Bounded tools for files, the shell, git and the web. Each also works alone, as a library call."""

from functools import partial
from typing import TYPE_CHECKING

from callboard import lazy

if TYPE_CHECKING:
    from callboard.toolkit.bounds import SECRETS as SECRETS
    from callboard.toolkit.build import build_tools as build_tools
    from callboard.toolkit.diff import create_unified_diff as create_unified_diff
    from callboard.toolkit.diff import diff_files as diff_files
    from callboard.toolkit.discovery import ToolDiscoveryExecutor as ToolDiscoveryExecutor
    from callboard.toolkit.git import GitAdapter as GitAdapter
    from callboard.toolkit.packs import ToolkitPackBundle as ToolkitPackBundle
    from callboard.toolkit.packs import tool_snapshot as tool_snapshot
    from callboard.toolkit.process import ProcessResult as ProcessResult
    from callboard.toolkit.process import ProcessRunner as ProcessRunner
    from callboard.toolkit.read_tools import WorkspaceReadExecutor as WorkspaceReadExecutor
    from callboard.toolkit.read_tools import WorkspaceSearchExecutor as WorkspaceSearchExecutor
    from callboard.toolkit.reading.ocr import TesseractOcr as TesseractOcr
    from callboard.toolkit.reading.page import ReadPage as ReadPage
    from callboard.toolkit.reading.page import WorkspaceArchiveMetadata as WorkspaceArchiveMetadata
    from callboard.toolkit.reading.page import WorkspaceDocumentMetadata as WorkspaceDocumentMetadata
    from callboard.toolkit.reading.page import WorkspaceFileKind as WorkspaceFileKind
    from callboard.toolkit.reading.page import WorkspaceMediaMetadata as WorkspaceMediaMetadata
    from callboard.toolkit.reading.page import WorkspaceReadDetection as WorkspaceReadDetection
    from callboard.toolkit.reading.page import WorkspaceReaderStep as WorkspaceReaderStep
    from callboard.toolkit.reading.reader import Reader as Reader
    from callboard.toolkit.resources import ResourceReaderExecutor as ResourceReaderExecutor
    from callboard.toolkit.shell import ShellExecutor as ShellExecutor
    from callboard.toolkit.web import WebFetchExecutor as WebFetchExecutor
    from callboard.toolkit.workspace import BoundedWorkspace as BoundedWorkspace
    from callboard.toolkit.write_tools import WorkspaceEditExecutor as WorkspaceEditExecutor
    from callboard.toolkit.write_tools import WorkspaceWriteExecutor as WorkspaceWriteExecutor
else:
    _HOMES = {
        "bounds": "SECRETS",
        "build": "build_tools",
        "diff": "create_unified_diff diff_files",
        "discovery": "ToolDiscoveryExecutor",
        "git": "GitAdapter",
        "packs": "ToolkitPackBundle tool_snapshot",
        "process": "ProcessResult ProcessRunner",
        "read_tools": "WorkspaceReadExecutor WorkspaceSearchExecutor",
        "reading.ocr": "TesseractOcr",
        "reading.page": "ReadPage WorkspaceArchiveMetadata WorkspaceDocumentMetadata WorkspaceFileKind "
        "WorkspaceMediaMetadata WorkspaceReadDetection WorkspaceReaderStep",
        "reading.reader": "Reader",
        "resources": "ResourceReaderExecutor",
        "shell": "ShellExecutor",
        "web": "WebFetchExecutor",
        "workspace": "BoundedWorkspace",
        "write_tools": "WorkspaceEditExecutor WorkspaceWriteExecutor",
    }
    __all__ = sorted(" ".join(_HOMES.values()).split())
    __getattr__ = partial(lazy.load, __name__, _HOMES)
    __dir__ = __all__.copy
