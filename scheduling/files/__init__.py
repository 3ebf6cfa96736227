"""Members' files on clusters, for processes that hold no credential and so ask a site worker."""
