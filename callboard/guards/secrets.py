"""Which files hold secrets."""

from collections.abc import Callable
from functools import cache

from callboard.core.tools.globs import compile_globs

SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".ssh", ".gnupg", ".aws", ".azure", ".kube"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".htpasswd", "*.kdbx"),
    *("credentials.json", ".credentials.json", "credentials.toml", "secrets.toml"),
    *("!*.example", "!*.sample", "!*.template", "!*.pub", "!cacert.pem"),
)
"""Names of files and folders, at any depth and in any letter case. `!` makes an exception."""
JOURNAL_FOLDER = ".callboard"


@cache
def name_test(globs: tuple[str, ...]) -> Callable[[str], bool]:
    named = compile_globs((glob for glob in globs if not glob.startswith("!")), ignore_case=True)
    spared = compile_globs((glob[1:] for glob in globs if glob.startswith("!")), ignore_case=True)
    return lambda name: bool(named.match(name) and not spared.match(name))
