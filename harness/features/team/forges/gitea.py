"""Gitea, and Forgejo, which has the same API."""

from harness.features.team.forges.interface import Comment, PullRequest, is_wanted
from harness.features.team.forges.pulls import Pull, Pulls, Remark, User


class Gitea(Pulls):
    def requests(self, branch: str | None = None) -> list[PullRequest]:
        pulls = self.api.pages(f"repos/{self.path}/pulls?state=all&sort=recentupdate", Pull)
        return [each for each in map(Pull.as_request, pulls) if is_wanted(each, branch, self.path, self.fork)]

    def comments(self, number: int) -> list[Comment]:
        api, home = self.api, f"repos/{self.path}"
        # Whoever can write can be assigned. Only an administrator may ask for the collaborators' rights.
        members = {user.login for user in api.call("GET", f"{home}/assignees", list[User])}
        remarks = api.call("GET", f"{home}/issues/{number}/comments", list[Remark])
        for review in api.pages(f"{home}/pulls/{number}/reviews", Remark):
            if review.state != "PENDING":
                remarks.append(review)
                if review.comments_count:
                    remarks += api.call(
                        "GET", f"{home}/pulls/{number}/reviews/{review.id}/comments", list[Remark]
                    )
        return [each.as_comment(each.author in members) for each in remarks]
