"""The one way to run a user's code: start, contain, watch and end it, and record what it used."""
