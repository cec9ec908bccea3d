"""The team's agent in Slack: a client of the host, like the chat or an editor."""
