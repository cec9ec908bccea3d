"""The providers' own formats: a request as a body, and a whole or streamed answer as a `Reply`."""
