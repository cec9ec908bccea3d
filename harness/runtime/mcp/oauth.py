"""Signing in to an MCP server. The SDK runs the flow, and keeps the tokens where no cell sees them."""

import asyncio
from dataclasses import replace

from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from harness.base import home
from harness.base.errors import HarnessError, UsageError
from harness.base.run_settings import McpServer


def auth_for(server: McpServer) -> UserAuth | None:
    """It sends and renews stored tokens, but never opens a browser. None for a server that needs none."""
    if not server.url or "authorization" in map(str.lower, server.headers):
        return None
    store = FileOAuthStore(home.folder("oauth"), encryption_key=None)
    app = OAuthApp("Git Harness", store=store, server_settings={server.url: _settings(server)})
    return app.auth(server.url, user_id="local")


def _settings(server: McpServer) -> ServerSettings:
    given = server.oauth
    settings = ServerSettings(issuer=given.issuer, scopes=given.scopes or None)
    if given.redirect_uri:
        settings = replace(settings, redirect_uri=given.redirect_uri, allow_fixed_redirect_uri=True)
    if not given.client_id:
        return settings
    if not given.issuer:
        raise UsageError("`oauth.client_id` needs `oauth.issuer`, the server that it is registered with.")
    client = RegisteredClient(
        issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
    )
    return replace(settings, client=client, issuer=None)


def log_in(name: str, server: McpServer, *, out: bool = False) -> None:
    """With `out`, the tokens are revoked and deleted."""
    if not (auth := auth_for(server)):
        raise UsageError(f"The MCP server {name} has no `url`, or has an `Authorization` header of its own.")

    async def sign() -> None:
        if out:
            await auth.delete_tokens()
        else:
            await authorize_in_browser(auth, timeout=300)

    try:
        asyncio.run(sign())
    except OAuthError as error:
        raise HarnessError(f"Could not sign {'out of' if out else 'in to'} {name}: {error}") from error
