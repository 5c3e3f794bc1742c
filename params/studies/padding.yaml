# Does partial-convolution padding help?
preset: quick
variant: partial_conv
