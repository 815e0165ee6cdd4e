"""The posterior of outcomes that are linked, with what is normal integrated out."""
