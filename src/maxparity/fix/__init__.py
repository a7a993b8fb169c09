"""`maxparity fix`: applies the findings' patches to a copy of the port until its graph passes."""
