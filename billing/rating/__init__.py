"""From the ledger, contracts and prices to charges. Pure: nothing here imports Django."""
