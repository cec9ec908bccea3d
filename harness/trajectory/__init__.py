"""What a run did: its events, their log, the state folded from them, and redaction."""
