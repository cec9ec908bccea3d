"""What schedules need from a host."""

from harness.service.hosting import Service, operation
from harness.service.schedules import book as books
from harness.service.schedules.keys import keyring_of


@operation
async def lend_keys(service: Service, harness: str, environ: dict[str, str]) -> None:
    """Keep in memory those of a client's secrets that the harness's schedules were made with."""
    if book := books.read(books.path_of(harness)):
        keyring_of(service).take(book, environ)


@operation
async def send_tick(service: Service, run: str, text: str, sender: str, key: str) -> None:
    """From the daemon, for a run that another process hosts."""
    from harness.service.schedules.delivery import post_tick

    post_tick(service, run, text, sender, key)
