"""A team for the command line."""

from callboard import AgentTeam, Policy, workflow
from tests.scripts import add


@workflow
async def total(flow, start: int) -> int:
    more = await flow.question("How many more?", answer=int)
    return await flow.call(add, a=start + more, b=(await flow.receive("bank"))["fee"])


team = AgentTeam(name="sums", workflows=[total], policy=Policy(mode="full"))
