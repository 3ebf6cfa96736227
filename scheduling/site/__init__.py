"""What a site worker does. Only this package is handed a driver, and so a cluster's credentials."""
