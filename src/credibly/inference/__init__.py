"""The numerics that engines and averages share. They take a specification and its rows."""
