"""Speed, memory and quality figures. `make bench` runs all; `make bench ONLY="srcaps peers"` runs some."""
