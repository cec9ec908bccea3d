import click

from harness.cli.options import Place, located
from harness.cli.output import note, print_json, table
from harness.cli.values import Duration


@click.command()
@click.option("--older-than", default="30d", show_default=True, metavar="DURATION", help="Or 0, for any age.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option("--models", is_flag=True, help="Remove downloaded models too.")
@located
def command(place: Place, as_json: bool, older_than: str, dry_run: bool, models: bool) -> None:
    """Free old runs with their snapshots and worktrees, and old caches. Evidence and branches stay.

    \b
    Example:
      harness gc --older-than 7d --dry-run
    """
    from harness.service.gc import collect

    any_age = older_than.strip().rstrip("smhdw") == "0"
    seconds = 0.0 if any_age else Duration().convert(older_than, None, None)
    freed = collect(place.repository(), seconds, dry_run, models)
    total = sum(item.bytes for item in freed)
    if as_json:
        print_json({"dry_run": dry_run, "bytes": total, "freed": freed})
        return
    if freed:
        table(("KIND", "KB", "NAME"), [(item.kind, f"{item.bytes // 1000:,}", item.name) for item in freed])
    note(f"{'Would free' if dry_run else 'Freed'} {total / 1e6:,.1f} MB.")
