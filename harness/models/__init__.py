"""Talking to models: choosing one, the wire formats, retries, prices, and the embedded model."""
