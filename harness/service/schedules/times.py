"""Reading dates, zones and cron lines. A moment is seconds since the epoch."""

import datetime
import re
from zoneinfo import ZoneInfo, available_timezones

from harness.errors import UsageError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")


def zone_name(given: str | None) -> str:
    """The zone as the database spells it; by default this machine's."""
    if not (given := (given or "").strip()):
        import tzlocal

        try:
            return zone_name(tzlocal.get_localzone_name() or "UTC")
        except (LookupError, ValueError, OSError) as error:
            raise UsageError(
                "This machine's time zone has no name. Give one, such as Europe/Paris."
            ) from error
    if found := next((name for name in available_timezones() if name.lower() == given.lower()), None):
        return found
    raise UsageError(f"There is no time zone {given!r}. Give a name such as Europe/Paris or UTC.")


def next_tick(cron: str, zone: str, after: float) -> float:
    """A time that daylight saving skips comes just after the gap, and one that it repeats comes once."""
    from cronsim import CronSim, CronSimError

    line = _NICKNAMES.get(cron.strip().lower(), cron)
    advice = 'Give minute, hour, day, month and weekday, such as "30 2 * * 1-5".'
    if len(line) > 500 or len(line.split()) != 5:
        raise UsageError(f"The cron line {cron[:80]!r} does not have five fields. {advice}")
    try:
        ticks = CronSim(" ".join(line.split()), datetime.datetime.fromtimestamp(after, ZoneInfo(zone)))
        return next(tick.timestamp() for tick in ticks if tick.timestamp() > after)
    except (CronSimError, StopIteration) as error:
        raise UsageError(
            f"The cron line {cron!r} is not valid: {str(error) or 'it never comes'}. {advice}"
        ) from error


def moment_of(text: str, zone: str, now: float) -> float:
    """From `2031-05-01 09:00`, with or without an offset, or from `09:00`: the next time that it is."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text):
        return next_tick(f"{int(clock[2])} {int(clock[1])} * * *", zone, now)
    try:
        given = datetime.datetime.fromisoformat(
            re.sub(r"(?<=[ T])(?=\d:)", "0", " ".join(text.upper().split()))
        )
        moment = (given if given.tzinfo else given.replace(tzinfo=ZoneInfo(zone))).timestamp()
        written = shown(moment, zone)
    except (ValueError, OverflowError) as error:
        raise UsageError(f'{text!r} is not a time. Write it as 09:00 or "2031-05-01 09:00".') from error
    if moment > now + 100 * 366 * 86400:
        raise UsageError(f"{written} is over a century away. Check the year.")
    if moment <= now:
        raise UsageError(f"{written} has passed. Give a later time.")
    return moment


def shown(moment: float, zone: str) -> str:
    return datetime.datetime.fromtimestamp(moment, ZoneInfo(zone)).isoformat(" ", "seconds")
