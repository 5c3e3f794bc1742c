# Do extra channels help: edges, regions or coordinates?
preset: quick
seeds: 6
variant: edge_input,region_input,coordconv
