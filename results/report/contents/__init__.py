"""What a report says of a search. The page and the files for a paper both lay this out."""
