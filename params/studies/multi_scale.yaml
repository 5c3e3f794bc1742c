# Does it help to supervise earlier blocks, or to add the interpolated input at each step?
preset: quick
seeds: 6
variant: multi_scale,interpolation_skip
