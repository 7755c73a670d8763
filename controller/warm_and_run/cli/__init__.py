"""The command line: a thin layer of arguments and views over the rest."""
