"""Finding, checking and decoding data sets, and cutting training patches from them."""
