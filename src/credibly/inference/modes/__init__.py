"""The search for every mode that holds mass."""
