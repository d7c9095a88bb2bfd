"""Statistics over seeds, and the tables, plots and verdict that show them."""
