"""Looking at a cluster that a site already runs. It only reads, and imports no Django."""
