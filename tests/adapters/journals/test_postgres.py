import asyncio
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import psycopg
import pytest

from callboard import Agent, AgentPool, AgentTeam, CallboardError, JournalError, PostgresAgentPoolStore, Task
from callboard.adapters.journals.postgres import link as postgres_link
from callboard.core.ports.journal import Append, CommitLost, Head
from callboard.messages.events import RunSuspended
from callboard.messages.records import place
from callboard.messages.results import WorkerInfo
from tests import postgres
from tests.postgres import PASSWORD
from tests.scripts import FULL, call, ledger_tool, steps, stored

server = postgres.server


@pytest.fixture
def url(server):
    return server.database()


def shop(journal, ledger, **options):
    model = steps(call("charge", item="a"), call("charge", item="b"), "done")
    return AgentTeam([Agent("clerk", model, tools=[ledger_tool(ledger)])], journal=journal, policy=FULL, **options)


@asynccontextmanager
async def faulty(server, url, delivered):
    """A URL that leads to the server, but cuts the connection at every other append: before it or after it."""
    appends = []

    async def relay(client_in, client_out):
        server_in, server_out = await asyncio.open_connection("127.0.0.1", server.port)
        cutting = False

        async def answers():
            while (data := await server_in.read(1 << 20)) and not cutting:
                client_out.write(data)
            client_out.close()

        answering = asyncio.create_task(answers())
        with suppress(ConnectionError):
            while data := await client_in.read(1 << 20):
                if b"INSERT INTO callboard_events" in data:
                    appends.append(data)
                    cutting = len(appends) % 2
                    if cutting and not delivered:
                        break
                server_out.write(data)
        server_out.close()
        await answering

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        yield url.replace(f":{server.port}/", f":{proxy.sockets[0].getsockname()[1]}/") + "?sslmode=disable", appends


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_commit_whose_answer_was_lost_is_stored_once(server, url, delivered):
    ledger, clean = [], shop(url, [])
    async with faulty(server, url, delivered) as (through, appends):
        assert (await shop(through, ledger).run("Go", id="cut")).output == "done"
    await clean.run("Go", id="clean")
    assert len(appends) > 4
    assert ledger == ["a", "b"]
    cut, whole = [[(event.seq, event.type) for event in await stored(clean, name)] for name in ("cut", "clean")]
    assert cut == whole


async def test_many_connections_make_the_schema_together(url):
    assert await asyncio.gather(*(AgentPool(url).runs() for _ in range(12))) == [[]] * 12


async def test_a_newer_schema_is_refused(url):
    await AgentPool(url).runs()
    with psycopg.connect(url) as db:
        db.execute("INSERT INTO callboard_format VALUES (99)")
    with pytest.raises(JournalError, match="newer Callboard"):
        await AgentPool(url).runs()


async def test_a_database_that_cannot_hold_all_text_is_refused(server):
    with pytest.raises(JournalError, match="LATIN1"):
        await AgentPool(server.database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")).runs()


async def test_a_writer_frozen_in_a_transaction_holds_its_run_only_for_a_while(url, monkeypatch):
    monkeypatch.setattr(postgres_link, "STALL", 0.3)
    order = []
    store = PostgresAgentPoolStore(url)

    async def other():
        async with store.connect() as journal:
            await journal.append({"r": Head()}, lambda *_: order.append("other"), False)

    def frozen(*_):
        with ThreadPoolExecutor() as thread:
            thread.submit(asyncio.run, other()).result()
        order.append("thawed")
        return Append("a", "n", [place(RunSuspended(), {"run_id": "r", "seq": 1})[0]])

    async with store.connect() as journal:
        with pytest.raises(CommitLost):
            await journal.append({"r": Head()}, frozen, False)
        assert order == ["other", "thawed"]
        assert await journal.heads(["r"]) == {}


async def test_a_worker_on_another_machine_goes_silent_but_is_never_taken_for_dead(url, tmp_path, monkeypatch):
    store = PostgresAgentPoolStore(url)
    async with store.connect() as here:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        async with store.connect() as there:
            await there.heartbeat(WorkerInfo(id="far", team="a", host="there", pid=1), -1)
            there._locks.release(linger=False)
            assert [worker.state for worker in await here.workers()] == ["silent"]


async def test_names_may_hold_any_text(url):
    odd = 'nul \0 \\u0000 \' %s {a,"b"} 🎭'
    team = shop(url, [], name=odd)
    await team.run(tasks=[Task(id=odd, title=odd)], id=odd.replace("\0", ""), metadata={odd: odd})
    [result] = await team.runs(metadata={odd: odd})
    assert (result.status, result.team, list(result.tasks)) == ("completed", odd, [odd])


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("postgresql://callboard:wrong{password}@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://callboard:{password}@127.0.0.1:{port}/absent", "does not exist"),
        ("postgresql://callboard@127.0.0.1:{port}/absent?password={password}", "does not exist"),
        ("postgresql://callboard:{password}@127.0.0.1:{port}/postgres?nonsense=1", "not valid"),
        ("postgresql://callboard:x@{password}@127.0.0.1:{port}/postgres", "not valid"),
        ("postgresql://callboard:{password}/x@127.0.0.1:{port}/postgres", "not valid"),
        ("postgresql://callboard:{password}%zz@127.0.0.1:{port}/postgres", "not valid"),
    ],
)
async def test_an_error_names_the_cause_and_never_the_password(server, form, cause):
    with pytest.raises(CallboardError, match=cause) as caught:
        await AgentPool(form.format(password=PASSWORD, port=server.port)).runs()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


async def test_the_password_is_redacted_from_the_journal(url):
    team = shop(url, [])
    await team.run(f"Connect to {url}", id="r")
    assert PASSWORD not in repr([team.store, await stored(team, "r")])


async def test_a_server_that_is_down_is_an_error_that_names_it(server, url, monkeypatch):
    monkeypatch.setattr(postgres_link, "FIRST_WAIT", 0.1)
    server.stop()
    try:
        with pytest.raises(JournalError, match=f"127.0.0.1:{server.port}.*server is running"):
            await AgentPool(url).runs()
    finally:
        server.start()
