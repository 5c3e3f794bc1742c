# Does it help to supervise earlier blocks, or to add the interpolated input at each step?
preset: quick
variant: multi_scale,interpolation_skip
