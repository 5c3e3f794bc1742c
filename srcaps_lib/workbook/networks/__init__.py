"""What can be done with any network: starting it, trying it, describing it and counting its cost."""
