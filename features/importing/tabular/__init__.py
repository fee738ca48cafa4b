"""Reading a table, from a file as people save it or from a data frame."""
