"""Internal: tables and plots of results. Nothing here fits."""
