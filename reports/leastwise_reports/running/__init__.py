"""Running the grid: worker processes under limits, the measurements made in them, and the journal of finished runs."""
