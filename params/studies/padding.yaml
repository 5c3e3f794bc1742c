# Does partial-convolution padding help?
preset: quick
seeds: 6
variant: partial_conv
