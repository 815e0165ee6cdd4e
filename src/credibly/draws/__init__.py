"""Statistics of arrays of draws, whatever model they came from."""
