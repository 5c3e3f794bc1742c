# Do extra channels help: edges, regions or coordinates?
preset: quick
variant: edge_input,region_input,coordconv
