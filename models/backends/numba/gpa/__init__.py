"""GPA in compiled code: a tape of operations, with an image in each vector lane."""
