"""Results: statistics on demand, predictions, tables, plots and the saved form."""
