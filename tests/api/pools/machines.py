"""Two workers in network namespaces of their own, against PostgreSQL with a synchronous standby.

    unshare --net python -m tests.api.pools.machines [CUTS] [RUNS]

It cuts a worker's link in mid-effect CUTS times. Then it kills the primary under RUNS runs, and promotes the standby.
It needs root, and refuses to run outside a new namespace, so it touches no real network.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from tests.api.pools import app
from tests.api.pools.watching import APP, ledger, until
from tests.commands import ROOT
from tests.postgres import PASSWORD, Server

HUB = "10.0.0.1"


def ip(words, inside=None):
    subprocess.run([*(["nsenter", "-n", "-t", str(inside)] if inside else []), "ip", *words.split()], check=True)


@contextmanager
def machine(n):
    """With a folder for locks of its own, so that no other worker can see whether it lives."""
    Path(f"machine{n}").mkdir()
    own = {"TMPDIR": str(Path(f"machine{n}").resolve())}
    script = f'echo; read _; exec "$0" -m callboard worker {APP} --lease 2'
    command = ["unshare", "--net", "sh", "-c", script, sys.executable]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | own, start_new_session=True, **pipes) as process:
        try:
            process.stdout.readline()
            ip(f"link add link{n} type veth peer name eth0 netns {process.pid}")
            ip(f"address add 10.0.{n}.1/24 dev link{n}")
            ip(f"link set link{n} up")
            for words in (f"address add 10.0.{n}.2/24 dev eth0", "link set eth0 up", f"route add {HUB} via 10.0.{n}.1"):
                ip(words, process.pid)
            process.stdin.close()
            yield network_of(process.pid), f"link{n}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def network_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


async def cut_a_link(team, links, item):
    calls = ("charge", {"item": item, "until": item}), ("charge", {"item": f"after-{item}"})
    await team.submit(tasks=[app.task("t", *calls)], id=item)
    [pid] = await until(lambda: ledger(item))
    ip(f"link set {links[network_of(pid)]} down")
    [request] = (await team.wait(item, timeout=60)).waiting
    assert request.kind == "in_doubt"
    Path(item).touch()  # The worker that is cut off finishes its effect, and tries to go on.
    await asyncio.sleep(0.5)
    ip(f"link set {links[network_of(pid)]} up")

    async def is_back():
        return [worker.state for worker in await team.workers()] == ["alive", "alive"]

    await until(is_back)
    await team.settle(item, request.id, "seen in the ledger")
    assert (await team.wait(item, timeout=60)).status == "completed"
    return [item, f"after-{item}"]


async def lose_the_primary(team, fail_over, runs):
    plans = {f"run{n}": [f"item-{n}-{m}" for m in range(10)] for n in range(runs)}
    for run_id, items in plans.items():
        calls = [("charge", {"item": item, "seconds": 0.1}) for item in items]
        await team.submit(tasks=[app.task("t", *calls)], id=run_id)
    await until(lambda: ledger(plans[run_id][1]))
    await asyncio.to_thread(fail_over)
    for run_id in plans:
        while (result := await team.wait(run_id, timeout=90)).waiting:
            await asyncio.sleep(2)
            for request in result.waiting:
                await (team.settle if ledger(request.arguments["item"]) else team.approve)(run_id, request.id)
        assert result.status == "completed", result.error
    return [item for items in plans.values() for item in items]


async def main(cuts=1, runs=4):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Start this under `unshare --net`."
    ip("link set lo up")
    ip(f"address add {HUB}/32 dev lo")
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        server = stack.enter_context(Server(listen="*"))
        fail_over = stack.enter_context(server.standby("10.0.0.0/16"))
        hosts = f"{HUB}:{server.port},{HUB}:{server.port + 1}"
        journal = f"postgresql://callboard:{PASSWORD}@{hosts}/postgres?target_session_attrs=read-write"
        os.environ.update(SHOP_JOURNAL=journal, PYTHONPATH=str(ROOT))
        links = dict(stack.enter_context(machine(n)) for n in (1, 2))
        async with app.team() as team:
            while len(await team.workers()) < 2:
                await asyncio.sleep(0.1)
            wanted = [item for n in range(cuts) for item in await cut_a_link(team, links, f"cut{n}")]
            wanted += await lose_the_primary(team, fail_over, runs)
            times = Counter(len(ledger(item)) for item in wanted)
            print(json.dumps({"effects by how often they happened": times, "damage": await team.verify()}))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
