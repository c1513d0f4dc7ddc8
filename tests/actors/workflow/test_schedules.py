import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

import anyio
import pytest

from callboard import Agent, workflow
from callboard.core.board import cron
from callboard.errors import ConfigurationError
from tests.scripts import steps


def firings(expression, first_day, count):
    now, times = datetime.fromisoformat(first_day).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp(), []
    for _ in range(count):
        now = cron.next_time(expression, "Europe/Berlin", now)
        times.append(f"{datetime.fromtimestamp(now, ZoneInfo('Europe/Berlin')):%d %H:%M}")
    return times


def test_a_time_that_daylight_saving_skips_or_repeats_fires_once():
    assert firings("30 2 * * *", "2026-03-28", 3) == ["28 02:30", "29 03:00", "30 02:30"]
    assert firings("30 2 * * *", "2026-10-24", 3) == ["24 02:30", "25 02:30", "26 02:30"]


async def test_of_the_missed_times_the_latest_fires_once_on_three_workers(shop, address):
    @workflow
    async def nightly(flow):
        await flow.call(shop.pay, item=flow.run_id)

    def three_years_ago(stored, now):
        order = cron.StandingOrder.model_validate_json(stored)
        return order.model_copy(update={"next_at": order.next_at - 3 * 366 * 86400}).model_dump_json()

    team, *workers = [shop.team(nightly, agents=[Agent("a", steps("done"))], journal=address) for _ in range(4)]
    await team.schedule("pay", "0 0 1 1 *", nightly())
    await team.schedule("goal", "0 0 1 1 *", "Sum up")
    async with team.store.connect() as journal:
        for name in ("pay", "goal"):
            await journal.update_shared(cron.key_of("shop", name), three_years_ago)
    async with team, anyio.create_task_group() as group:
        for worker in workers:
            group.start_soon(worker.serve)
        while len(await team.runs("completed")) < 2:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.3)
        group.cancel_scope.cancel()
    assert len(await team.runs()) == 2
    [run_id] = shop.effects
    assert run_id.startswith(f"pay@{datetime.now(ZoneInfo('UTC')).year}")
    await team.unschedule("pay")
    assert [each.name for each in await team.schedules()] == ["goal"]


@pytest.mark.parametrize(("expression", "zone"), [("61 * * * *", "UTC"), ("daily", "UTC"), ("0 7 * * *", "Mars/Base")])
async def test_a_wrong_schedule_is_refused(shop, expression, zone):
    team = shop.team(agents=[Agent("a", steps("done"))])
    with pytest.raises(ConfigurationError):
        await team.schedule("s", expression, "Go", timezone=zone)
    assert await team.schedules() == []
