# Does routing help, and do capsules?
preset: quick
variant: uniform_routing,no_capsules
