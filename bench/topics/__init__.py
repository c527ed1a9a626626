"""One module for each table that `make bench` prints."""
