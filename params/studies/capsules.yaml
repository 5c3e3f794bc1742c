# Does routing help, and do capsules?
preset: quick
seeds: 6
variant: uniform_routing,no_capsules
