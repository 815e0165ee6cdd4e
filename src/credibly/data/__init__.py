"""Files and tables to typed columns."""
