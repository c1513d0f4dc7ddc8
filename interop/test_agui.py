import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.hosts.server import shop
from tests.hosts.server.servers import TOKEN, served


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(npm_program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Client:
    def __init__(self, node):
        self._node = node

    def begin(self, **stretch):
        print(json.dumps(stretch), file=self._node.stdin, flush=True)

    def hear(self):
        return json.loads(self._node.stdout.readline())

    def end(self):
        while "delta" in (news := self.hear()):
            pass
        assert not news.get("warnings")
        return news

    def run(self, **stretch):
        self.begin(**stretch)
        return self.end()


@contextmanager
def client_of(server):
    command = ["node", Path(__file__).with_name("agui_client.mjs"), f"{server.url}ag-ui", TOKEN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        try:
            yield Client(node)
        finally:
            node.kill()


def answers(ended, *payloads):
    pairs = zip(ended["interrupts"], payloads, strict=True)
    return [{"interruptId": each["id"], "status": "resolved", "payload": payload} for each, payload in pairs]


def said(ended):
    return [(each["role"], each.get("content")) for each in ended["messages"]]


def test_a_thread_goes_through_a_question_an_approval_and_an_abandoned_doubt():
    with served() as server, client_of(server) as client:
        asked = client.run(say="ask")
        assert asked["interrupts"][0]["message"] == "Which order?"
        assert client.run(resume=answers(asked, "A-1"))["result"] == "Result: A-1"
        edit = {"approved": True, "editedArgs": {"amount": 5}}
        assert client.run(resume=answers(client.run(say="refund"), edit))["result"].endswith("refunded 5")
        [doubt] = client.run(say="wire")["interrupts"]
        ended = client.run(resume=[{"interruptId": doubt["id"], "status": "cancelled"}])
    assert ended["interrupts"] == [] and shop.effects() == ["refund 5", "wire"]
    assert [text for role, text in said(ended) if role == "user"] == ["ask", "refund", "wire"]


def test_a_stretch_whose_server_is_killed_in_mid_reply_is_taken_up_by_sending_it_again():
    with served() as first, client_of(first) as client:
        resume = answers(client.run(say="slow refund"), {"approved": True})
        client.begin(resume=resume)
        assert client.hear() == {"delta": "Resul"}
        first.kill()
        assert "error" in client.end()
        Path("go").touch()
        with served(port=first.port):
            ended = client.run(resume=resume)
    assert said(ended) == [
        ("user", "slow refund"),
        ("assistant", None),
        ("tool", "refunded 40"),
        ("assistant", "Result: refunded 40"),
    ]
    assert shop.effects() == ["refund 40"]


async def test_a_workflow_is_taken_up_as_a_thread_with_steps():
    await shop.team().submit(shop.payout(7), id="t1")
    with served() as server, client_of(server) as client:
        signal = client.run(resume=answers(client.run(), True))
        assert client.run(resume=answers(signal, "A-17"))["result"] == "paid, A-17"
