"""Reading rows into the frozen values that rating takes. Nothing here writes."""
