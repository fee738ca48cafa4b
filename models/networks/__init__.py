"""The plain modules that several families, a fast form or a solver need. Others are in their
family's file."""
