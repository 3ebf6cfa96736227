"""Notebooks: workloads that run JupyterLab, and the hub through which their owners reach them."""
