"""Models with normal effects: their modes, and their likelihood with the effects integrated out."""
