"""An agent for editors that speak the Agent Client Protocol. A session is a chat, under its run's id."""
