"""Where a remote really is, and the login that the person's Git keeps for an address."""

from harness.git.command import Git


def expanded_url(git: Git, remote: str) -> str:
    """After `url.*.insteadOf`."""
    return git("remote", "get-url", "--", remote)


def stored_login(git: Git, url: str) -> tuple[str, str] | None:
    """The name and password from a credential helper. Nobody is asked for them."""
    unasked = {"GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}
    done = git.attempt("credential", "fill", stdin=f"url={url}\n\n".encode(), env=unasked)
    fields = dict(line.partition("=")[::2] for line in done.stdout.decode(errors="replace").splitlines())
    return (fields.get("username", ""), fields["password"]) if fields.get("password") else None
