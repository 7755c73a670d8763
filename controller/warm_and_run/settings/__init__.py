"""Settings: their shape, where they come from, and what to say when they are wrong."""
