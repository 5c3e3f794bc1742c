"""One run: what it is made of, its rehearsal, and the records that are kept around `fit`."""
