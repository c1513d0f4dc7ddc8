"""Which files hold secrets. Most are known by their names; keys, tokens and journals also by what is in them."""

import contextlib
import os
import re
import stat
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from callboard.core.redaction import MARK
from callboard.core.tools.globs import compile_globs

SECRETS = (
    *(".env", ".env[._-]*", "*.env", ".envrc", ".flaskenv", ".dev.vars", ".dev.vars.*", ".secrets"),
    *("*.{pem,key,p8,p12,pfx,ppk,jks,keystore,kdbx,keytab}", "id_{rsa,dsa,ecdsa,ed25519}*"),
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", "kubeconfig", ".password-store", ".config/{gh,gcloud,hub,rclone}"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd", ".s3cfg", ".boto", ".databrickscfg"),
    *(".git-credentials", ".git/config*", ".git/modules/**/config", ".git/lfs", ".dockercfg", ".docker/config.json"),
    *("*.git/config", "application_default_credentials.json", "{rootkey,*_accessKeys,*_credentials}.csv"),
    *("secrets.{local,dev,development,staging,prod,production}.{json,toml,yaml,yml}", "credentials.csv"),
    *("{,.}{credentials,secrets}.{json,toml,yaml,yml,ini}", "client_secret*.json", "{.gem,.cargo}/credentials"),
    *(
        ".vault-token",
        ".vault{_,-}pass*",
        "*.tfstate",
        "*.tfstate.*",
        ".terraformrc",
        "*.tfrc.json",
        ".m2/settings.xml",
    ),
    *(".{bash,zsh,psql,mysql}_history", ".huggingface/token", ".cache/huggingface/token"),
    *("!*.{example,sample,template,pub}", "!.env[_-]{example,sample,template}", "!cacert.pem"),
)
"""Globs for files and folders, at any depth and in any letter case. `!` makes an exception."""
JOURNAL_FOLDER = ".callboard"
HEAD_BYTES = 64 * 1024
"""How much of a file is searched for a key."""
COPY_MARKS = re.compile(
    r"(?:[~#]|\.(?:bak|backup|old|orig|save|sw[op]|gz|bz2|xz|held-[0-9a-f]{4}))+$|^#(?=.*#$)"
    r"|(?: \(\d+\)|(?: -)? copy(?: \d+)?| \(copy\))(?=\.|$)",
    re.I,
)
"""What editors, packers, browsers and file managers add to the name of a copy."""

# The line breaks in a key may be real, or escaped as in JSON, or quoted as in source code, or part of a diff.
_BREAK = r"""(?:\s|\\[rn]|["',>]|(?<=\n)-(?!-))"""
_KEY_START = rf"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----{_BREAK}+(?:[\w+-]+: [^\n\\]*{_BREAK}+){{0,4}}"
PRIVATE_KEY = re.compile(
    rf"{_KEY_START}(?P<key>[A-Za-z0-9+/][\w+/=-]{{19}}(?:[\w+/=]|-(?!----)|{_BREAK})*+)"
    r"|AGE-SECRET-KEY-1(?P<age>[0-9A-Z]{58})"
)
SETTINGS = re.compile(
    r"(?:^|/)\.?[^./]*$|\.(?:json[c5]?|ya?ml|toml|ini|cfg|conf|config|properties|tfvars|plist|xml)$|token[^/]*\.txt$",
    re.I,
)
"""The names of files that programs keep their settings in. Source code, prose and data are not among them."""
CREDENTIAL = re.compile(
    r"""(?:(?:(?P<cursor>page|next|continuation|change|request)?[_-]?token|secret|passw(?:or)?d|auth(?:ident)?"""
    r"""|(?:api|access|secret|account|private)[_-]?key)["']?(?:[ \t]*[:=][ \t]*|>|[ \t]+(?="))["']?"""
    r"""|://[^\s:/@]{0,99}:(?=[^\s/@]{1,999}@))(?P<value>\w[\w.~+/=!#%*^-]{15,}+)(?![(\[{$])""",
    re.I | re.A,
)
"""A setting that is named for a credential, or the password in a URL, with a long value."""
PLACEHOLDER = re.compile(r"example|sample|dummy|fake|change.?me|your|xxxx|0000|123456", re.I)
GENERATED = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}", re.I)
"""A stretch of letters and digits such as a name, a version or a number does not have."""
JOURNAL_HEADER = re.compile(rb"SQLite format 3\0.{52}CLBD", re.S)
"""SQLite keeps the `application_id` at byte 68."""


@dataclass(frozen=True)
class Secrets:
    """With no globs at all, nothing is a secret but a journal."""

    globs: tuple[str, ...] = SECRETS

    def named(self, path: str) -> bool:
        """Whether a relative path with slashes, or a folder above it, is named like a secret or a copy of one."""
        names = path.split("/")
        if any(map(self.is_name, names)):
            return True
        tails = (original_name("/".join(names[at:])) for at, name in enumerate(names[:-1]) if self._is_folder(name))
        return any(map(self._paths.match, tails)) and not self._spares(path)

    @cached_property
    def is_name(self) -> Callable[[str], bool]:
        def test(name: str) -> bool:
            original = original_name(name)
            return any(map(self._names.match, {name, original})) and not self._spared.match(original)

        return lru_cache(maxsize=65536)(test)

    def held_in(self, path: Path) -> str:
        """Why a file's content is a secret, or "" if it is not. It reads the start of the file."""
        if companion := re.fullmatch(r"(.+)-(?:wal|shm|journal|workers)", path.name):
            database = path.with_name(companion[1])
            if os.path.isfile(database):
                return self.held_in(database)
        head = _head(path)
        if head.startswith(b"PK\3\4") or head[257:262] == b"ustar":
            return ""  # The files in an archive are judged one by one.
        if head.startswith(b"SQLite format 3"):
            # The header of a new database may still be in its log.
            head += _head(path.with_name(f"{path.name}-wal"))
        return self.held_by(path.name, head)

    def held_by(self, name: str, head: bytes) -> str:
        """The same for a file that is not on the disk."""
        return secret_in(head, name, keys=bool(self.globs) and not self._spares(name))

    def _spares(self, path: str) -> bool:
        return bool(self._spared.match(path.rpartition("/")[2]))

    @cached_property
    def _names(self) -> re.Pattern[str]:
        names = (glob.removeprefix("**/").strip("/") for glob in self.globs if not glob.startswith("!"))
        return compile_globs((name for name in names if "/" not in name), ignore_case=True)

    @cached_property
    def _path_globs(self) -> list[str]:
        paths = (glob.removeprefix("./").removeprefix("**/").strip("/") for glob in self.globs)
        return [path for path in paths if "/" in path and not path.startswith("!")]

    @cached_property
    def _paths(self) -> re.Pattern[str]:
        return compile_globs((path + below for path in self._path_globs for below in ("", "/**")), ignore_case=True)

    @cached_property
    def _is_folder(self) -> Callable[[str], object]:
        """Whether a glob with a slash starts at a folder of this name. It spares most paths the slower test."""
        starts = (path.partition("/")[0] for path in self._path_globs)
        return lru_cache(maxsize=4096)(compile_globs(starts, ignore_case=True).match)

    @cached_property
    def _spared(self) -> re.Pattern[str]:
        return compile_globs((glob[1:] for glob in self.globs if glob.startswith("!")), ignore_case=True)


DEFAULT_SECRETS = Secrets()


def original_name(path: str) -> str:
    """The name of the file that a backup or a packed file was made from."""
    return COPY_MARKS.sub("", path)


def secret_in(head: bytes, name: str, *, keys: bool = True) -> str:
    """Why the file that starts with `head` is a secret, or "" if it is not."""
    if JOURNAL_HEADER.search(head):
        return "is a journal"
    # Without its zero bytes, a key in UTF-16 reads like any other.
    text = head.replace(b"\0", b"").decode("latin-1")
    if keys and "KEY" in text and PRIVATE_KEY.search(text):
        return "holds a private key"
    is_settings = len(head) < HEAD_BYTES and SETTINGS.search(original_name(name))
    return "holds a token or password" if keys and is_settings and _credentials(text) else ""


def credentials_in(path: Path) -> list[str]:
    """The tokens and passwords at the start of a file."""
    return _credentials(_head(path).replace(b"\0", b"").decode("latin-1"))


def _credentials(text: str) -> list[str]:
    values = (found["value"] for found in CREDENTIAL.finditer(text) if not found["cursor"])
    return [value for value in values if GENERATED.search(value[:200]) and not PLACEHOLDER.search(value)]


def without_keys(text: str) -> str:
    """A program's output with each private key blanked out."""
    if "KEY" not in text:
        return text
    return PRIVATE_KEY.sub(lambda found: f"{text[found.start() : found.start(found.lastgroup or 0)]}{MARK}\n", text)


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return b""
        if os.path.exists(f"{path}-shm"):
            # This process may have the database open, and closing any handle of a file drops its POSIX locks.
            script = f"import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read({HEAD_BYTES}))"
            return subprocess.run([sys.executable, "-IS", "-c", script, path], capture_output=True, timeout=30).stdout
        with open(path, "rb") as file:
            return file.read(HEAD_BYTES)
    return b""
