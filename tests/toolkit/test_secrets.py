import gzip
import io
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import pytest

from callboard import Agent, Policy, Refusal, Rule, ToolContext
from callboard.guards.access import Access
from callboard.testing import ScriptedClient
from callboard.toolkit import SECRETS, BoundedWorkspace

BODY = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQ"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{BODY}\n-----END OPENSSH PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "name",
    [
        *(".env~", ".env-staging", "api/.dev.vars", "k8s/Secrets.yml", "infra/prod.tfstate.backup", "server.key.bak"),
        *(".docker/config.json", "home/.config/gh/hosts.yml", ".vault-token", ".git/config", ".git/modules/a/config"),
        *(".env copy", ".env (1)", "#.env#", "credentials (1).json", "secrets - Copy.yaml", "secrets.prod.yaml"),
        *("mirror.git/config", "gcp/application_default_credentials.json", "ci_accessKeys.csv"),
    ],
)
async def test_a_credential_file_is_known_by_its_name(name, workspace, put):
    put(name, "value")
    with pytest.raises(Refusal, match="named like a secret"):
        await workspace.read(name)


@pytest.mark.parametrize("name", ["secrets.py", ".env.example", ".docker/Dockerfile", "config.json", ".git/HEAD"])
async def test_an_ordinary_file_is_no_secret(name, workspace, put):
    put(name, 'HEADER = "-----BEGIN PRIVATE KEY-----"\nFOOTER = "-----END PRIVATE KEY-----"\n')
    assert "HEADER" in (await workspace.read(name)).text


@pytest.mark.parametrize(
    "content",
    [
        KEY,
        KEY.replace("\n", "\r\n").encode("utf-16"),
        '{"private_key": "' + KEY.replace("\n", "\\n") + '"}',
        "tls:\n  key: |\n    " + KEY.replace("\n", "\n    "),
        KEY.replace("-\n", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1),
    ],
)
async def test_a_private_key_is_known_by_its_content(content, workspace, put):
    put("deploy", content)
    for attempt in (workspace.read("deploy"), workspace.edit("deploy", "b3", "x")):
        with pytest.raises(Refusal, match="private key"):
            await attempt
    assert not (await workspace.search("b3Bl")).matches


async def test_an_exception_spares_a_key_and_a_glob_may_name_a_folder(root, put):
    put("fixture", KEY), put("a/config/prod.yml", "value")
    workspace = BoundedWorkspace(root, secrets=[*SECRETS, "!fixture", "config/prod.yml"])
    assert BODY in (await workspace.read("fixture")).text
    with pytest.raises(Refusal, match="secret"):
        await workspace.read("a/config/prod.yml")


async def test_another_teams_journal_is_not_read(workspace, root):
    await Agent("a", ScriptedClient(["Done."])).run("Private", journal=root / "other.db")
    with pytest.raises(Refusal, match="is a journal"):
        await workspace.read("other.db")


async def test_a_journal_in_use_is_refused_and_keeps_its_locks(workspace, root):
    database = sqlite3.connect(root / "live.db", isolation_level=None)
    database.executescript(
        f"PRAGMA journal_mode=WAL; PRAGMA application_id={int.from_bytes(b'CLBD')}; CREATE TABLE t(a)"
    )
    for name in ("live.db", "live.db-wal", "live.db-shm"):
        with pytest.raises(Refusal, match="is a journal"):
            await workspace.read(name)
    # The last process to close a database removes its log. The locks tell this one that it is not the last.
    visit = "import sqlite3; db = sqlite3.connect('live.db'); db.execute('SELECT * FROM t').fetchall(); db.close()"
    subprocess.run([sys.executable, "-c", visit], cwd=root, check=True)
    assert (root / "live.db-wal").exists()
    database.close()


@pytest.mark.parametrize("archive", ["a.zip", "a.tar"])
async def test_the_files_of_an_archive_pass_the_same_checks(archive, call, root):
    files = {"deploy": KEY, "db/dump.SQL": "rows", "old/hr/pay.csv": "rows", ".git/config": "url", "notes.txt": "fine"}
    with zipfile.ZipFile(root / "a.zip", "w") as zipped, tarfile.open(root / "a.tar", "w") as tarred:
        for name, text in files.items():
            zipped.writestr(name, text)
            (info := tarfile.TarInfo(name)).size = len(text)
            tarred.addfile(info, io.BytesIO(text.encode()))
    context = ToolContext(access=Access((Policy(deny=[Rule(path="*.sql"), Rule(path="hr/pay.csv")]),), "read", root))
    assert "fine" in await call("read", context, path=archive, member="notes.txt")
    for name in files.keys() - {"notes.txt"}:
        with pytest.raises(Refusal, match="no tool may read"):
            await call("read", context, path=archive, member=name)


@pytest.mark.parametrize(("name", "text"), [("dump.sql.gz", "rows"), (".npmrc.gz", "token"), ("deploy.gz", KEY)])
async def test_packing_a_file_does_not_open_it(name, text, call, put, root):
    put(name, gzip.compress(text.encode()))
    with pytest.raises(Refusal, match="no tool may read"):
        await call("read", ToolContext(access=Access((Policy(deny=[Rule(path="*.sql")]),), "read", root)), path=name)


TOKEN = "q7Zr2Lw9Xk4Tb8Nv3Hs6"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("token.json", '{"token": "%s"}'),
        (".yarnrc.yml", "npmAuthToken: %s"),
        (".yarnrc", '"//host/:_authToken" "%s"'),
        ("credentials", "aws_secret_access_key = %s"),
        ("pip.conf", "index-url = https://ci:%s@packages.test/simple"),
        ("settings.xml", "<password>%s</password>"),
    ],
)
async def test_a_settings_file_is_known_by_the_credential_in_it(name, text, workspace, put):
    put(name, text % TOKEN)
    with pytest.raises(Refusal, match="token or password"):
        await workspace.read(name)
    assert not (await workspace.search(TOKEN[:6])).matches


@pytest.mark.parametrize(
    "text",
    [
        *("password: postgres", "token: ${{ secrets.DEPLOY_TOKEN_2024 }}", "api_key: your-api-key-goes-here-1"),
        *(f"nextPageToken: {TOKEN}", f"integrity: {TOKEN}", "secret: database-credentials"),
        *("secret: prod-db-credentials-v2", "token: process.env.S3_UPLOAD_TOKEN", "auth: 2.10.3-beta.20240101"),
    ],
)
async def test_a_name_or_placeholder_is_no_credential(text, workspace, put):
    put("config.yml", text)
    assert (await workspace.read("config.yml")).text == text
