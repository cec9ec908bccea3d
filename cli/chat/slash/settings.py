"""`/model` and `/effort`."""

from harness.cli.chat.conversation import Chat
from harness.cli.chat.welcome import model_name
from harness.errors import UsageError

EFFORTS = ("off", "low", "medium", "high")


def model(chat: Chat, arguments: str) -> None:
    from harness.models.discovery import checked_url

    words = arguments.split()
    if len(words) > 2:
        raise UsageError("Give a model's name and, for a server of your own, its URL: /model NAME [URL].")
    if not words:
        known = ", ".join(chat.recompile().config.models)
        listed = f" This harness names {known}." if known else ""
        return chat.say(
            f"The model is {model_name(chat) or 'not chosen yet'}.{listed} /model NAME changes it."
        )
    if "://" in words[0]:
        raise UsageError(f"Give the model's name before its URL: /model NAME {words[0]}")
    url = checked_url(words[1]) if words[1:] else None
    chat.recompile()
    with chat.doing("Changing the model"):
        chat.link.change(model=words[0], base_url=url)
    chat.catch_up()
    chat.say(f"The model is now {model_name(chat)}.")


def effort(chat: Chat, level: str) -> None:
    if not level:
        now = chat.standing.model.thinking if chat.standing.model else chat.link.flags.get("thinking")
        return chat.say(f"Effort is {now or 'left to the model'}. Choose from {', '.join(EFFORTS)}.")
    if level.lower() not in EFFORTS:
        raise UsageError(f"{level!r} is no level of effort. Choose from {', '.join(EFFORTS)}.")
    chat.link.change(thinking=level.lower())
    chat.say(f"Effort is now {level.lower()}.")
