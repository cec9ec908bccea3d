"""The chat: a client that sends what a person types, and shows the events that follow."""
