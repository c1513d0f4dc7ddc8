"""Schedules: when a standing order falls due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from callboard.core.board.runs import RunRequest
from callboard.errors import ConfigurationError
from callboard.messages.results import Schedule

PREFIX = "schedule:"


class StandingOrder(Schedule):
    request: RunRequest


def key_of(team: str, name: str = "") -> str:
    return f"{PREFIX}{len(team)}:{team}:{name}"


def next_time(cron: str, timezone: str, after: float) -> float:
    """As Debian's cron does, a fixed time of day fires once on a day that skips it or has it twice."""
    from cronsim import CronSim, CronSimError

    try:
        times = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(timezone)))
        return next(time.timestamp() for time in times if time.timestamp() > after)
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "It never comes"
        raise ConfigurationError(
            f"'{cron[:100]}' is no schedule. {cause}. Write one like '30 9 * * MON-FRI'."
        ) from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigurationError(f"There is no time zone '{timezone[:100]}'. Name one like 'Europe/Oslo'.") from None


def latest_due(order: Schedule, now: float) -> float:
    """Of the times that were missed while no worker ran, only the latest fires."""
    reach, due = 60.0, order.next_at
    while now - reach > due and next_time(order.cron, order.timezone, now - reach) > now:
        reach *= 2
    due = max(due, next_time(order.cron, order.timezone, now - reach)) if now - reach > due else due
    while (later := next_time(order.cron, order.timezone, due)) <= now:
        due = later
    return due


def run_id_of(order: Schedule, due: float) -> str:
    """Every worker comes to the same id, so the run is made once."""
    return f"{order.name}@{datetime.fromtimestamp(due, UTC):%Y-%m-%dT%H:%M:%SZ}"
