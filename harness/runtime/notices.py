"""Telling someone outside about a run: through a command, or a webhook."""

import asyncio
import contextlib
import html
import json
import os
import signal
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path

from harness import programs
from harness.errors import HarnessError
from harness.models.connections import proxy_for
from harness.settings import Notify
from harness.text import one_line, printable

PATIENCE = 10.0  # seconds, for each command or post


@dataclass(frozen=True)
class Notice:
    """As `schemas/notice.json` describes it. Its text is redacted and clipped already."""

    event: str
    run: str  # empty for a schedule that could not start one
    name: str | None
    task: str
    workspace: str
    detail: str
    text: str
    approval: str | None
    cost_usd: float | None
    format: int = 1


def deliveries(
    targets: Iterable[Notify], notice: Notice, folder: Path, environ: Mapping[str, str]
) -> Iterator[Coroutine[None, None, str | None]]:
    """One try for each command and webhook, which gives a warning if it fails.

    `folder` is the harness's: in the workspace, the agent could have written the script that a command names.
    """
    for target in targets:
        if target.command:
            yield _tried(
                f"`{one_line(target.command)}`", run_command(target.command, notice, folder, environ)
            )
        if url := environ.get(target.webhook_env or "", "").strip() or target.webhook:
            yield _tried("the webhook", post(url, notice, target.format == "slack", environ))
        elif target.webhook_env:
            yield _tried("the webhook", _unset(target.webhook_env))


async def _tried(where: str, sending: Coroutine[None, None, None]) -> str | None:
    try:
        await asyncio.wait_for(sending, PATIENCE)
    except (HarnessError, OSError, ValueError) as error:
        cause = f"it took over {PATIENCE:g} seconds" if isinstance(error, TimeoutError) else error
        return f"Notifying {where} failed: {str(cause).rstrip('.')}. See `notify` in harness.yaml."
    return None


async def _unset(variable: str) -> None:
    raise HarnessError(f"{variable} is not set")


async def run_command(command: str, notice: Notice, folder: Path, environ: Mapping[str, str]) -> None:
    facts = {"HARNESS_EVENT": notice.event, "HARNESS_RUN": notice.run, "HARNESS_TEXT": printable(notice.text)}
    programs.require("it", command, folder, environ, guarded=[folder / "skills"])
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=folder,
        env={**environ, **programs.guarded_path(environ), **facts},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        await process.communicate(json.dumps(asdict(notice)).encode() + b"\n")
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    if process.returncode:
        raise HarnessError(f"it exited with code {process.returncode}")


async def post(url: str, notice: Notice, slack: bool, environ: Mapping[str, str]) -> None:
    """No error quotes the address, which is often the secret."""
    await asyncio.to_thread(import_module, "aiohttp")
    import aiohttp

    # Slack reads <...> as a link or a mention.
    plain = {"text": html.escape(notice.text, quote=False), "mrkdwn": False, "unfurl_links": False}
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.post(
                url,
                json=plain if slack else asdict(notice),
                proxy=proxy_for(url, environ),
                allow_redirects=False,
            ) as response,
        ):
            if response.status >= 300:
                raise HarnessError(f"it answered {response.status}")
    except (ValueError, aiohttp.NonHttpUrlClientError) as error:
        raise HarnessError("its address is not an http or https URL") from error
    except aiohttp.ClientError as error:
        raise HarnessError(f"it could not be reached ({type(error).__name__})") from error
