"""Where runs are trained: in this process, in others, on several devices or on a cluster."""
