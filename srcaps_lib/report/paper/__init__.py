"""What goes into a paper: its tables, figures and methods paragraph, all made from the one result type."""
