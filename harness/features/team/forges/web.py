"""A REST API over HTTP."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx2

from harness.base.text import one_line
from harness.features.team.forges.interface import MOST, PATIENCE, NoForge, Shape, read


@dataclass(frozen=True)
class Web:
    root: str
    authorization: str = field(repr=False)  # "" for none
    advice: str  # how to log in

    def call(
        self, method: str, path: str, shape: type[Shape], body: Mapping[str, object] | None = None
    ) -> Shape:
        return read(self._send(method, path, body).content, shape, self.root)

    def pages(self, path: str, shape: type[Shape]) -> list[Shape]:
        found: list[Shape] = []
        for page in itertools.count(1):
            # The link to the next page is not followed, since it could lead the login to another host.
            answer = self._send(
                "GET", f"{path}{'&' if '?' in path else '?'}page={page}&limit=50&per_page=100"
            )
            more = read(answer.content, list[shape], self.root)  # type: ignore[valid-type]
            found += more
            total = answer.headers.get("X-Total-Count", "")  # Some of Gitea's lists have only this.
            goes_on = "next" in answer.links or (total.isdigit() and len(found) < int(total))
            if not more or not goes_on or len(found) >= MOST:
                break
        return found

    def _send(self, method: str, path: str, body: Mapping[str, object] | None = None) -> httpx2.Response:
        url = f"{self.root}/{path}"
        headers = {"Authorization": self.authorization} if self.authorization else {}
        try:
            answer = httpx2.request(method, url, json=body, headers=headers, timeout=PATIENCE)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise NoForge(f"Cannot reach {self.root}: {one_line(str(error), 200)}.") from error
        if answer.is_success:
            return answer
        said = f"{url.partition('?')[0]} answered {answer.status_code}: {one_line(answer.text, 200)}."
        if answer.is_redirect:
            raise NoForge(f"{said} If the repository has moved, give Git its new address.")
        raise NoForge(f"{said} {self.advice}" if answer.status_code in (401, 403, 404) else said)


def answers_in_json(url: str) -> bool:
    """Whether an API is there, though it may want a login. None is sent."""
    try:
        answer = httpx2.get(url, timeout=5)
    except (httpx2.HTTPError, httpx2.InvalidURL):
        return False
    return answer.status_code in (200, 401, 403) and "json" in answer.headers.get("content-type", "")
