"""Steps whose results come from a person, because the tool could not give one."""

import socket

import httpx2
import pytest
from pydantic import BaseModel

from callboard import AgentTeam, Deferred, OutcomeUnknown, Policy, Refusal, tool, workflow


class Receipt(BaseModel):
    number: int


def team_of(post):
    @workflow
    async def book(flow) -> int:
        return (await flow.call(post)).number

    return AgentTeam(name="books", workflows=[book], journal=":memory:", policy=Policy(mode="full")), book()


@pytest.mark.parametrize("result", [{"number": 7}, '{"number": 7}', Receipt(number=7)])
async def test_a_settled_step_takes_only_a_result_of_its_type(result):
    @tool(effects="external")
    def post() -> Receipt:
        raise OutcomeUnknown("The line went dead.")

    team, book = team_of(post)
    await team.run(book, id="b")
    [doubt] = (await team.retry("b")).waiting
    with pytest.raises(Refusal, match="Give a JSON object with number"):
        await team.settle("b", doubt.id, "It was done.")
    await team.settle("b", doubt.id, result)
    assert (await team.resume("b")).output == 7


async def test_a_deferred_step_takes_only_a_result_of_its_type():
    @tool(effects="external")
    def post() -> Receipt:
        raise Deferred("job 1")

    team, book = team_of(post)
    [job] = (await team.run(book, id="b")).waiting
    with pytest.raises(Refusal, match="at number"):
        await team.answer("b", job.id, {"number": "seven"})
    await team.answer("b", job.id, {"number": 7})
    assert (await team.resume("b")).output == 7


@pytest.mark.parametrize("is_listening", [True, False])
async def test_a_retry_repeats_a_request_that_was_refused_but_not_one_that_timed_out(is_listening):
    tries = []
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()

        @tool(effects="external")
        def post() -> Receipt:
            tries.append(1)
            return httpx2.post(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.2, trust_env=False).json()

        team, book = team_of(post)
        assert (await team.run(book, id="b")).error.code == "step_failed"
        kinds = [request.kind for request in (await team.retry("b")).waiting]
    assert (kinds, len(tries)) == ((["in_doubt"], 1) if is_listening else ([], 2))
