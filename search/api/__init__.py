"""The functions behind the commands that run, submit and check a search."""
