"""A harness on disk, seen as its user sees it: through the command."""

from tests.support.shell import call


class Folder:
    def __init__(self, folder):
        self.folder = folder

    @property
    def place(self):
        return "-H", self.folder

    def call(self, name, *args, **options):
        return call(name, *self.place, *args, **options)

    def json(self, name, *args, **options):
        return self.call(name, *args, "--json", **options).json

    def refusal(self, name, *args, expect=2):
        return self.call(name, *args, expect=expect).stderr

    def edits(self):
        """The rows of `harness log`, oldest first."""
        return self.json("log")[::-1]

    def now(self, edit):
        return next(row for row in self.edits() if row.id == edit.id)

    def accept(self, edit):
        return self.json("accept", edit.id)[0]

    def untrusted(self):
        """What it waits to be trusted with. `use` says so, and grants nothing."""
        waiting = call("use", self.folder, "--json").json.untrusted
        call("use", "--personal")
        return waiting
