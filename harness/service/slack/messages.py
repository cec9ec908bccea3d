"""Text on its way to and from Slack. All that we send is plain text there, and so can mention nobody."""

import html
import re
from collections.abc import Mapping, Sequence

from harness.base.conversation import Json
from harness.base.text import clip, one_line, spelled_out

Message = dict[str, Json]  # the arguments of `chat.postMessage`
_SECTION = 3000  # characters that Slack allows in one block
_LONGEST = 4 * _SECTION


def heard(text: str, bot: str) -> str:
    """As it was typed, without the mention of the bot or Slack's marks around links."""
    text = re.sub(rf"<@{bot}(\|[^>]*)?>", "", text)
    text = re.sub(r"<(https?://|mailto:)([^|>]*)(?:\|([^>]*))?>", _link, text)
    return re.sub(r"&(amp|lt|gt);", lambda found: html.unescape(found[0]), text).strip()


def _link(found: re.Match[str]) -> str:
    """Slack links whatever looks like a host, such as main.py, and keeps the typed words as the label."""
    scheme, rest, label = found.groups()
    return rest if label == rest else f"{label} ({scheme}{rest})" if label else scheme + rest


def said(text: str) -> Message:
    return _message([clip(text, _LONGEST)])


def card(title: str, whole: str, yes: Mapping[str, str], no: Mapping[str, str], value: str) -> Message:
    """Buttons are labels by action. Nobody is offered `yes` to something that they cannot read whole."""
    if len(whole := spelled_out(whole)) > _LONGEST:
        whole, yes = (
            f"{clip(whole, _SECTION)}\nThis is too long to judge here. Use a terminal or the page.",
            {},
        )
    message = _message([title, whole])
    buttons = [
        {"type": "button", "action_id": action, "text": _plain(label), "value": value}
        for action, label in {**yes, **no}.items()
    ]
    message["blocks"].append({"type": "actions", "elements": buttons})
    return message


def settled(shown: Message, outcome: str) -> Message:
    """A card with this in place of its buttons."""
    message = said(outcome)
    return message | {"blocks": [b for b in shown["blocks"] if b["type"] != "actions"] + message["blocks"]}


def _message(texts: Sequence[str]) -> Message:
    parts = [text[at : at + _SECTION] for text in texts for at in range(0, len(text), _SECTION)]
    blocks = [{"type": "section", "text": _plain(part)} for part in parts if part.strip()]
    # `text` is for notifications. Slack would fetch an address in order to unfurl it, with any data in it.
    notice = html.escape(one_line(texts[0], 150), quote=False)
    inert = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
    return {"text": notice, "blocks": blocks, **inert}


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}
