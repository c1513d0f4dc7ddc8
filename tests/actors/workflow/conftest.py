import pytest

from callboard import AgentTeam, tool
from tests.scripts import FULL


class Shop:
    """Tools that note their effects, and teams that share one journal as successive deployments do."""

    def __init__(self, journal):
        self.journal, self.effects, self.broken = journal, [], set()

        @tool(effects="external")
        async def pay(item: str) -> str:
            if item in self.broken:
                raise ValueError(f"no stock of {item}")
            self.effects.append(item)
            return f"paid {item}"

        @tool(effects="external")
        async def ship(item: str) -> str:
            self.effects.append(f"shipped {item}")
            return "shipped"

        self.pay, self.ship = pay, ship

    def team(self, *workflows, agents=(), **options):
        return AgentTeam(
            agents, name="shop", workflows=workflows, **{"journal": self.journal, "policy": FULL} | options
        )


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "journal.db")
