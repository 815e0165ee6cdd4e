"""A fit as a paper reports it: a typeset table, and a paragraph of methods."""
