"""Schemathesis against the server's own OpenAPI description. FUZZ_EXAMPLES=200 makes a longer search."""

import asyncio
import os
import re
import sys
from pathlib import Path

from tests.hosts.server.servers import TOKEN, run, serving

# Two streams have no end: /changes, and events that are followed.
SETTINGS = """
[parameters]
"query.follow" = false
"path.id" = "t1"
"path.request" = "r1"
"""


async def test_generated_requests_get_no_server_error_and_the_answers_fit_the_description():
    Path("schemathesis.toml").write_text(SETTINGS)
    async with serving() as client:
        await run(client, "refund ask")
        fuzzer = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", str(client.base_url.join("/openapi.json"))),
            *("--header", f"Authorization: Bearer {TOKEN}", "--exclude-path", "/changes", "--phases", "fuzzing"),
            *("--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"),
            *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "15"), "--seed", "1", "--no-color"),
            *("--suppress-health-check", "all"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        print(report := (await fuzzer.communicate())[0].decode())
        assert fuzzer.returncode == 0 and int(re.search(r"(\d+) generated", report)[1]) > 100
        assert (await run(client, "hi", id="afterwards"))["status"] == "completed"
