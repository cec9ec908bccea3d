import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, say
from harness.cli.sharing import show_untrusted


@click.command()
@click.argument("source", metavar="[DIR|URL]", required=False)
@click.option("--personal", is_flag=True, help="Go back to your personal harness.")
@located
def command(place: Place, as_json: bool, source: str | None, personal: bool) -> None:
    """Make a harness your default in every project that has none of its own.

    A URL is cloned into your own folder. With no argument, it shows the present default. It grants no trust.

    \b
    Example:
      harness use git@github.com:acme/harness.git
    """
    from harness.repo.discovery import default_harness, set_default
    from harness.repo.repository import personal_folder
    from harness.sharing.using import use

    if source and personal:
        raise click.UsageError("Give a harness or --personal, not both.")
    lacking = use(source, place.workspace)[1] if source else []
    if personal:
        set_default(None)
    folder = default_harness() or personal_folder()
    if as_json:
        print_json({"harness": folder, "personal": folder == personal_folder(), "untrusted": lacking})
        return
    say(f"Your default harness is {'your personal one, ' if folder == personal_folder() else ''}{folder}")
    show_untrusted(lacking)
    if source:
        note("`harness use --personal` goes back.", dim=True)
