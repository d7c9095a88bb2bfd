"""Statistics over seeds, the gradient meter, plots and reports."""
